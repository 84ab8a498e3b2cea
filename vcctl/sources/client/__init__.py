"""The API client: kubeconfig, logins and requests."""
