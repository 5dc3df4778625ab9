<?xml version="1.0" encoding="UTF-8"?>
<topology version="3.0">
  <object type="Machine" cpuset="0x0000000f">
    <object type="NUMANode" os_index="0" cpuset="0x0000000f"/>
    <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-30]">
      <object type="PCIDev" pci_busid="0000:30:01.0" pci_type="0302 [10de:2330] [0000:0000] a1 00">
        <object type="OSDev" gp_index="1" name="nvml0" osdev_type="12">
          <info name="NVIDIAUUID" value="GPU-11111111-2222-3333-4444-555555555555"/>
          <info name="CUDAGlobalMemorySize" value="2048KiB"/>
        </object>
      </object>
      <object type="PCIDev" gp_index="2" pci_busid="0000:30:02.0" pci_type="0302 [10de:2330] [0000:0000] a1 00"/>
      <object type="PCIDev" gp_index="3" pci_busid="0000:30:03.0" pci_type="0680 [10de:22a3] [0000:0000] a1 00"/>
      <object type="PCIDev" pci_busid="0000:30:04.0" pci_type="0200 [15b3:101d] [0000:0000] 00 00">
        <object type="OSDev" name="eth0" osdev_type="16"/>
        <object type="OSDev" name="rocep48s4" osdev_type="48"/>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="3" name="NVLinkBandwidth">
    <indexes>OSDev:1 PCIDev:2 PCIDev:3</indexes>
    <u64values>0 0 50 0 0 25 50 25 0</u64values>
  </distances2hetero>
</topology>
