<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" cpuset="0x000000ff">
    <object type="Package" os_index="0" cpuset="0x0000000f">
      <object type="NUMANode" os_index="0" cpuset="0x0000000f"/>
      <object type="NUMANode" os_index="2" cpuset="0x0000000f" subtype="HBM"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[20-20]">
        <object type="PCIDev" pci_busid="0000:20:01.0" pci_type="1200 [1002:74a1] [0000:0000] 00">
          <object type="OSDev" gp_index="11" name="rsmi1" osdev_type="1">
            <info name="AMDUUID" value="0000000000000000"/>
          </object>
          <object type="OSDev" gp_index="12" name="rsmi2" osdev_type="1"/>
        </object>
        <object type="PCIDev" pci_busid="0000:20:02.0" pci_type="0200 [15b3:101f] [0000:0000] 00">
          <object type="OSDev" name="mlx5_0" osdev_type="3"/>
        </object>
        <object type="PCIDev" pci_busid="0000:20:03.0" pci_type="0207 [15b3:1021] [0000:0000] 00">
          <object type="OSDev" name="mlx5_1" osdev_type="3">
            <info name="Port1State" value="1"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x000000f0">
      <object type="NUMANode" os_index="1" cpuset="0x000000f0"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[a0-a0]">
        <object type="PCIDev" pci_busid="0000:a0:01.0" pci_type="0380 [1002:740c] [0000:0000] 00">
          <object type="OSDev" gp_index="10" name="rsmi0" osdev_type="1">
            <info name="GPUModel" value="Sample GPU"/>
            <info name="AMDUUID" value="abc"/>
            <info name="RSMIVRAMSize" value="1048576"/>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:a0:02.0" pci_type="0207 [15b3:1021] [0000:0000] 00">
          <object type="OSDev" name="ib0" osdev_type="2"/>
          <object type="OSDev" name="mlx5_2" osdev_type="3">
            <info name="Port1State" value="1"/>
            <info name="Port2State" value="4"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="OSDev" nbobjs="3" name="XGMIBandwidth" indexing="gp">
    <indexes>10 11 12</indexes>
    <u64values>9 5 0 5 9</u64values>
    <u64values>7 0 7 9</u64values>
  </distances2>
</topology>
