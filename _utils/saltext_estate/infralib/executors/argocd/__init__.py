"""Plans and applies ``argocd-apps`` steps through the Kubernetes API, without Argo CD's own API or CLI."""
