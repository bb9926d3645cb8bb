- id: pgweir
  name: pgweir check
  description: Check that replicas, pools, poolers and PostgreSQL's limits fit together.
  entry: pgweir check
  language: python
  # A budget spans files, so the whole repository is checked whichever of them changed.
  pass_filenames: false
  files: >-
    (?x)\.(ya?ml|toml|ini|conf|properties|py|rb|java|kt|go|[cm]?[jt]s|json|prisma|sh|sql)$
    |(^|/)(\.env|Procfile|Containerfile)|[Dd]ockerfile|pgbouncer|userlist
