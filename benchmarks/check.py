"""`pgweir check` as a whole process, from a shipped example up to 5,000 services, and `--base` on a repository.

Bytecode is cached, as it is in an installed copy. No other tool does this job, so the yardstick is the same
interpreter starting and doing nothing.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.rows import Row, process_seconds, show
from pgweir import examples

POOLER = """
[postgres]
max_connections = 5000

[pgbouncer]
replicas = 2
pool_mode = "transaction"
max_client_conn = 50000
max_db_connections = 100
"""
SERVICE = """
[[service]]
name = "service-{index}"
replicas = 3
max_replicas = {ceiling}
max_surge = "25%"
database = "database-{database}"
user = "user-{index}"
pool = {{ kind = "hikari", max_size = 10 }}
work = {{ query_time = "20ms" }}
load = {{ rate = {rate} }}
"""


def scenario(services: int, ceiling: int = 12) -> str:
    return POOLER + "".join(
        SERVICE.format(index=index, ceiling=ceiling, database=index // 5, rate=100 + index % 50 * 30)
        for index in range(services)
    )


def committed(folder: Path, files: int) -> None:
    """A repository whose scenario has changed since its one commit, beside so many files of no interest."""
    for index in range(files):
        path = folder / f"package-{index % 100}" / f"notes-{index}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"Note {index}\n" * 100)
    (folder / "pgweir.toml").write_text(scenario(50))
    git = ["git", "-C", str(folder), "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=base"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    (folder / "pgweir.toml").write_text(scenario(50, ceiling=20))


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = [sys.executable, "-E", "-X", f"pycache_prefix={folder / 'bytecode'}"]
        check = [*python, "-c", "from pgweir.cli import main; main()", "check"]

        def milliseconds(*command: object, repeats: int = 3) -> float:
            return 1000 * process_seconds(command, repeats)

        bare = milliseconds(*python, "-c", "pass", repeats=20)
        small = milliseconds(*check, examples.files("fare-service")[0], repeats=20)
        rows = [Row("check, an example", small, "ms", "bare Python", bare, target="within 10x", met=small <= 10 * bare)]
        for services in (50, 500, 5000):
            path = folder / f"{services}.toml"
            path.write_text(scenario(services))
            rows.append(Row(f"check, {services:,} services", milliseconds(*check, path), "ms"))
        committed(folder / "repository", 5000)
        rows.append(Row("check --base, 5,000 files", milliseconds(*check, folder / "repository", "--base=HEAD"), "ms"))
    return rows


if __name__ == "__main__":
    show(measure())
