<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc.dtd">
<topology>
  <object type="Machine" cpuset="0x00000003,,0x00000003">
    <object type="NUMANode" os_index="0" cpuset="0x00000003">
      <object type="Socket" os_index="0" cpuset="0x00000003"/>
    </object>
    <object type="NUMANode" os_index="8" cpuset="0x00000003,,0x0">
      <object type="Socket" os_index="8" cpuset="0x00000003,,0x0">
        <object type="Core" cpuset="0x00000003,,0x0"/>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0007:[00-02]">
        <object type="PCIDev" pci_busid="0007:00:01.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0007:00:02.0" pci_type="0302 [10de:1db1] [0000:0000] a1"/>
      </object>
    </object>
    <object type="NUMANode" os_index="255" cpuset="0x0"/>
  </object>
</topology>
