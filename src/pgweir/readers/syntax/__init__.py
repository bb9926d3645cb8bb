"""The notations that several readers share: YAML, shell words, `.env` files and connection strings."""
