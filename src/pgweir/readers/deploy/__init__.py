"""What runs where, and how many times: Compose, Kubernetes and the containers that they start."""
