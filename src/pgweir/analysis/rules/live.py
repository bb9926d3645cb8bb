"""The entries of what only `pgweir doctor` can see, on a running stack."""
