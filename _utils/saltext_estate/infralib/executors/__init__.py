"""Plans and applies one rendered step: with Terraform, with Argo CD, or in the cloud's pipelines."""
