# A Nomad server for gtd. See docs/cluster.md.
data_dir             = "/var/lib/nomad"
disable_update_check = true

advertise {
  http = "SERVER"
  rpc  = "SERVER"
  serf = "SERVER"
}

server {
  enabled          = true
  bootstrap_expect = 1
}

acl {
  enabled = true
}

tls {
  http                   = true
  rpc                    = true
  ca_file                = "/etc/nomad.d/nomad-agent-ca.pem"
  cert_file              = "/etc/nomad.d/global-server-nomad.pem"
  key_file               = "/etc/nomad.d/global-server-nomad-key.pem"
  verify_server_hostname = true
  verify_https_client    = true
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
