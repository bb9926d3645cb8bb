"""`pgweir check` on generated monorepos, as a whole process.

Each workload has 40 files: its manifests, a Spring Boot, FastAPI, Rails or Node.js project, and sources that import
one another. Every 50 workloads share a PgBouncer and a PostgreSQL server.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rows import Row, process_seconds, show

FILES_PER_WORKLOAD = 40
WORKLOADS_PER_SERVER = 50

DEPLOYMENT = """apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: 2
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}}}
    spec:
      containers:
        - name: main
          image: {image}
          args: {arguments}
          envFrom:
            - configMapRef: {{name: {name}}}
          ports:
            - containerPort: 8080
          resources:
            requests: {{cpu: 100m, memory: 256Mi}}
---
apiVersion: v1
kind: Service
metadata:
  name: {name}
spec:
  selector: {{app: {name}}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
data: {data}
"""
AUTOSCALER = """apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {name}
spec:
  scaleTargetRef: {{kind: Deployment, name: {name}}}
  minReplicas: 2
  maxReplicas: 8
"""
PROJECTS = (
    {
        "pom.xml": "<project><artifactId>postgresql</artifactId></project>",
        "Dockerfile": 'FROM eclipse-temurin\nCOPY target/app.jar /\nCMD ["java", "-jar", "/app.jar"]',
        "src/main/resources/application.yml": "spring.datasource:\n  url: jdbc:${DATABASE_URL}\n"
        "  hikari.maximum-pool-size: ${DB_POOL_SIZE:10}",
    },
    {
        "requirements.txt": "fastapi\nsqlalchemy\npsycopg",
        "Dockerfile": "FROM python\nCOPY . /app\nCMD uvicorn app.main:app --workers 2",
        "app/main.py": "import os\nimport app.part0\nfrom sqlalchemy import create_engine\n"
        "engine = create_engine(os.environ['DATABASE_URL'], pool_size=int(os.getenv('DB_POOL_SIZE', 5)))",
    },
    {
        "Gemfile": "gem 'rails'",
        "Dockerfile": "FROM ruby\nCOPY . /app\nCMD puma -w 2 -t 5",
        "config/database.yml": "production:\n  adapter: postgresql\n  pool: <%= ENV.fetch('DB_POOL_SIZE') { 5 } %>",
    },
    {
        "package.json": '{"dependencies": {"pg": "^8"}}',
        "Dockerfile": "FROM node\nCOPY . /app\nCMD node src/db.js",
        "src/db.js": "export const pool = new Pool({ max: Number(process.env.DB_POOL_SIZE ?? 10) })",
    },
)
SOURCES = ("src/main/java/Part{}.java", "app/part{}.py", "app/models/part{}.rb", "src/part{}.js")


def _workload(name: str, image: str, data: dict[str, str], *arguments: str) -> str:
    return DEPLOYMENT.format(name=name, image=image, data=json.dumps(data), arguments=json.dumps(arguments))


def _files(workloads: int) -> Iterator[tuple[str, str]]:
    yield ".gitignore", "*.log\n*.pyc\n/build/\ntarget/\n.env\n"
    for group in range(-(-workloads // WORKLOADS_PER_SERVER)):
        settings = {"DB_HOST": f"db{group}", "POOL_MODE": "transaction", "MAX_CLIENT_CONN": "20000"}
        yield f"k8s/pool{group}.yaml", _workload(f"pool{group}", "edoburu/pgbouncer", settings)
        yield f"k8s/db{group}.yaml", _workload(f"db{group}", "postgres:18", {}, "-c", "max_connections=200")
    for number in range(workloads):
        name, project = f"shop{number}", PROJECTS[number % len(PROJECTS)]
        data = {"DATABASE_URL": f"postgresql://app@pool{number // WORKLOADS_PER_SERVER}/shop", "DB_POOL_SIZE": "8"}
        yield f"k8s/{name}/deployment.yaml", _workload(name, f"acme/{name}:1", data)
        yield f"k8s/{name}/autoscaler.yaml", AUTOSCALER.format(name=name)
        yield from ((f"services/{name}/{path}", text) for path, text in project.items())
        for part in range(FILES_PER_WORKLOAD - len(project) - 2):
            path = SOURCES[number % len(SOURCES)].format(part)
            yield f"services/{name}/{path}", f"import app.part{part + 1}\n" + "total = price * quantity + tax\n" * 60


def _seconds(workloads: int, repeats: int) -> float:
    with TemporaryDirectory() as folder:
        for name, text in _files(workloads):
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        command = [sys.executable, "-m", "pgweir", "check", folder]
        if repeats > 1:  # A quick run that read less than everything would prove nothing.
            report = json.loads(subprocess.run([*command, "--format", "json"], capture_output=True, check=False).stdout)
            assert sum(node["kind"] == "service" and node["limit"] is not None for node in report["nodes"]) == workloads
        return process_seconds(command, repeats)


def measure() -> list[Row]:
    small, large, huge = _seconds(5, 3), _seconds(500, 3), _seconds(5000, 1)
    return [
        Row("check a repository: 200 files, 5 workloads", small, "s"),
        Row("check a repository: 20,000 files, 500 workloads", large, "s", target="under 5 s", met=large < 5),
        Row(
            "check a repository: 200,000 files, 5,000 workloads",
            huge,
            "s",
            target="about 10 times the row above",
            met=huge < 12 * large,
        ),
    ]


if __name__ == "__main__":
    show(measure())
