"""A small repository to check, and a way to run the command on it."""

from pathlib import Path

from click.testing import CliRunner

from pgweir.cli import main

COMPOSE = """\
services:
  db:
    image: postgres:17
  api:
    image: shop/api
    environment:
      SPRING_DATASOURCE_URL: jdbc:postgresql://db:5432/shop
      SPRING_DATASOURCE_HIKARI_MAXIMUM_POOL_SIZE: {size}
    deploy:
      replicas: {replicas}
"""
SIZE_LINE = 8


def compose(size=10, replicas=3):
    """So many pools of that size, straight to a server with 97 usable slots."""
    return COMPOSE.format(size=size, replicas=replicas)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def check(*arguments, **options):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False, **options)
