# All that a town's token needs. It can write a run's credentials, and cannot read them back.
namespace "gtd" {
  capabilities = ["list-jobs", "read-job", "submit-job"]

  variables {
    path "nomad/jobs/gtd-*" {
      capabilities = ["write", "destroy"]
    }
  }
}

# For `gtctl cluster status`.
node {
  policy = "read"
}
