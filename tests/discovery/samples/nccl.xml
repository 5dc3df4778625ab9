<system version="1">
  <cpu numaid="0" affinity="00000000,0000000f">
    <pci busid="ffff:ff:01.0" class="0x060400">
      <pci busid="0001:00:00.0" class="0x030200">
        <gpu dev="0"><nvlink target="0002:00:00.0" count="4" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0101:00:00.0" class="0x020700">
        <nic><net name="mlx5_ib0" port="1" speed="200000"/></nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="0000000f,00000000">
    <pci busid="ffff:ff:02.0" class="0x060400">
      <pci busid="0002:00:00.0" class="0x030200"/>
    </pci>
  </cpu>
</system>
