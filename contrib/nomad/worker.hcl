# A machine that runs gtd's polecats. See docs/cluster.md.
# Run Nomad as the user that the agents are to be: raw_exec starts them as its own.
data_dir             = "/var/lib/nomad"
disable_update_check = true

# A worker only calls out.
bind_addr = "127.0.0.1"

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

client {
  enabled = true
  servers = ["SERVER"]

  options = {
    # These would ask cloud metadata addresses, Consul and Vault.
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}

acl {
  enabled = true
}

tls {
  http                   = true
  rpc                    = true
  ca_file                = "/etc/nomad.d/nomad-agent-ca.pem"
  cert_file              = "/etc/nomad.d/global-client-nomad.pem"
  key_file               = "/etc/nomad.d/global-client-nomad-key.pem"
  verify_server_hostname = true
  verify_https_client    = true
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
