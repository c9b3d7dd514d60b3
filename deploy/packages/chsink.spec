# The script "build" beside this file stages the files, and defines the macros that start with sink_.

# The binary is packed as it is, and may be for another processor than this machine's tools know.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: chsink
Version: %{sink_version}
Release: 1
Summary: Moves messages from Kafka, RocketMQ, TubeMQ and NATS into ClickHouse
License: Unspecified
AutoReqProv: no
Recommends: ca-certificates

%description
Every message becomes correct rows or a dead letter that says why, and its
offset is confirmed only after that.

%install
cp -R "%{sink_root}/." "%{buildroot}"

%post -f "%{sink_scripts}/postinst"

%preun -f "%{sink_scripts}/prerm"

%postun -f "%{sink_scripts}/postrm"

%files
/usr/bin/sink
/usr/lib/systemd/system/sink.service
%dir /etc/sink
%config(noreplace) /etc/sink/sink.yaml
%doc /usr/share/doc/chsink
