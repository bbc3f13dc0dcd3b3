<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS without multicast, on the listed addresses alone. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>4194304</receiveBufferSize>
      <maxInitialPeersRange>$participants</maxInitialPeersRange>
      <interfaceWhiteList>$addresses</interfaceWhiteList>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>memory</transport_id>
      <type>SHM</type>
      <segment_size>4194304</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <!-- The name is the one that PX4 requests from the agent when UXRCE_DDS_PTCFG is 2. -->
  <participant profile_name="px4_participant" is_default_profile="true">
    <rtps>
      <userTransports>$transports</userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <metatrafficUnicastLocatorList>$locators</metatrafficUnicastLocatorList>
        <initialPeersList>$peers</initialPeersList>
      </builtin>
    </rtps>
  </participant>
</profiles>
