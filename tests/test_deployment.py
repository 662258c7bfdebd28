"""The container files. No image is built: the Dockerfile's own commands run in a folder that stands for its root."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest
import yaml

from app.api.settings import PREFIX, ServiceSettings
from tests.support import ROOT, eventually, free_port

pytestmark = pytest.mark.slow

TOOLS = Path(sys.executable).parent
COMPOSE, KUBERNETES = ROOT / "deploy/compose.yaml", ROOT / "deploy/kubernetes.yaml"
SETTINGS = {PREFIX + name.upper() for name in ServiceSettings.model_fields}
SHUTDOWN_SECONDS = ServiceSettings.model_fields["shutdown_seconds"].default


def completed(command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, **options)


def output_of(command, **options):
    result = completed(command, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def instructions():
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", " ")
    return [line.split(maxsplit=1) for line in text.splitlines() if line]


def as_the_images_user():
    """Root drops to the image's user. Anyone else stays who they are, and the image's files are made read-only."""
    user, group = map(int, dict(instructions())["USER"].split(":"))
    return {"user": user, "group": group, "extra_groups": []} if os.geteuid() == 0 else {}


def python_for_the_images_user():
    for python in (Path(sys.executable).resolve(), Path("/usr/bin/python3")):
        check = "import ensurepip, sys; assert sys.version_info >= (3, 11)"
        with contextlib.suppress(OSError):
            if completed([python, "-c", check], cwd="/", **as_the_images_user()).returncode == 0:
                return python
    raise AssertionError("needs a Python 3.11 with venv that any user can run, such as Debian's python3-venv")


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


@dataclass
class Image:
    root: Path
    environment: dict = field(default_factory=dict)
    commands: dict = field(default_factory=dict)

    def inside(self, text):
        return re.sub(r"(?<![\w/.])/(?=(opt|src|model|tmp)\b)", f"{self.root}/", text)

    def build(self):
        context, base = self.root / "context", self.root / "bin"
        for allowed in re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()):
            copy(ROOT / allowed, context / allowed)
        base.mkdir()
        (base / "python").symlink_to(python_for_the_images_user())
        folder = self.root
        for name, text in instructions():
            text = self.inside(text)
            if name == "WORKDIR":
                folder = Path(text)
            elif name == "COPY" and text.startswith("--from"):
                assert len(set(text.split()[1:])) == 1, "a virtual environment cannot be moved"
            elif name == "COPY":
                source, target = text.split()
                copy(context / source, folder / target)
            elif name == "RUN":
                output_of(text, shell=True, cwd=folder, env=os.environ | {"PATH": f"{base}:{os.defpath}"})
            elif name == "ENV":
                self.environment |= dict(pair.split("=") for pair in text.replace("$PATH", os.defpath).split())
            elif name in ("HEALTHCHECK", "ENTRYPOINT", "CMD"):
                self.commands[name] = json.loads(text[text.index("[") :])
            else:
                assert name in ("FROM", "USER", "EXPOSE"), f"this test cannot run {name}"
        # The last stage has no source to fall back on.
        shutil.rmtree(context)
        shutil.rmtree(folder)

    def options(self, **variables):
        places = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp")}
        return {"env": self.environment | places | variables, "cwd": self.root, **as_the_images_user()}

    @property
    def start(self):
        return self.commands["ENTRYPOINT"] + self.commands["CMD"]

    def is_healthy(self, **variables):
        return completed(self.commands["HEALTHCHECK"], **self.options(**variables)).returncode == 0

    @contextlib.contextmanager
    def running(self, log, **variables):
        variables |= {"MHRISK_HOST": "127.0.0.1", "MHRISK_PORT": str(free_port()), "MHRISK_API_KEYS": "key"}
        url = f"{'https' if 'MHRISK_SSL_CERTFILE' in variables else 'http'}://127.0.0.1:{variables['MHRISK_PORT']}"
        assert not self.is_healthy(**variables)
        with (
            log.open("wb") as output,
            subprocess.Popen(self.start, stdout=output, stderr=output, **self.options(**variables)) as process,
            httpx.Client(
                base_url=url, timeout=60, headers={"Authorization": "Bearer key"}, trust_env=False, verify=False
            ) as client,
        ):
            try:
                eventually(lambda: process.poll() is not None or self.is_healthy(**variables), 180)
                assert process.poll() is None, log.read_text()
                yield client
            finally:
                process.terminate()
        assert process.returncode == 0, log.read_text()


@pytest.fixture(scope="module")
def image(model_folder):
    # Not under pytest's own folder, which no other user can enter.
    with tempfile.TemporaryDirectory(prefix="mhrisk-image-") as folder:
        image = Image(Path(folder))
        image.build()
        copy(model_folder, image.root / "model")
        for name in ("home", "tmp", "tls"):
            (image.root / name).mkdir()
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mhrisk.test -keyout key.pem -out cert.pem"
        output_of(request.split(), cwd=image.root / "tls")
        output_of(["chmod", "-R", "a+rX,a-w", image.root])
        (image.root / "tmp").chmod(0o1777)
        yield image
        output_of(["chmod", "-R", "u+w", image.root])


def check_answers(client, server):
    """The image answers as a full install does."""
    model = client.get("/model").json()
    glucose = [{"timestamp": f"2020-02-{day}T07:45:00+01:00", "glucose_mg_dl": 100 + day} for day in range(10, 20)]
    person = {
        "enrolled_on": "2019-03-01",
        "window_end": "2020-02-28",
        "timezone": "America/New_York",
        "attributes": dict.fromkeys(model["attributes"]),
        "streams": {name: [] for name in model["streams"]} | {"glucose": glucose},
    }
    for path, body in (("/predict", model["example"]), ("/predict/records", {"participants": [person]})):
        (answer,), (expected,) = (each.post(path, json=body).json()["predictions"] for each in (client, server.client))
        assert answer["status"] == "eligible"
        assert answer["risk_score"] == pytest.approx(expected["risk_score"], abs=1e-12)
    for path in ("/", "/static/main.js", "/docs", "/static/swagger/swagger-ui.css", "/metrics", "/v2/models/mhrisk"):
        assert client.get(path).status_code == 200, path


def test_the_dockerfile_passes_hadolint():
    assert output_of([TOOLS / "hadolint", "--failure-threshold", "style", ROOT / "Dockerfile"]) == ""


def test_the_images_user_can_write_only_to_tmp(image):
    writable = output_of(["find", image.root, "!", "-type", "l", "-writable", "-prune"], **image.options())
    assert writable.split() == [str(image.root / "tmp")]


def test_the_image_needs_no_system_openmp(image):
    libraries = list((image.root / "opt").rglob("*.so"))
    assert libraries
    # Numba loads its OpenMP pool only for parallel kernels, and ours are serial.
    needing = [path.name for path in libraries if "libgomp" in completed(["ldd", path]).stdout]
    assert all(name.startswith("omppool") for name in needing), needing


def test_the_image_refuses_to_start_without_keys(image):
    result = completed(image.start, **image.options())
    assert result.returncode == 2
    assert "MHRISK_API_KEYS" in result.stdout


@pytest.fixture(scope="module")
def compiled_by_two_workers(image, server, tmp_path_factory):
    """The kernels compiled by the time that both workers were ready, and by the time that they had answered."""
    log = tmp_path_factory.mktemp("workers") / "log"

    def compiled():
        return [Path(path).name for path in re.findall(r"data saved to '(.+?)'", log.read_text())]

    with image.running(log, MHRISK_WORKERS="2", NUMBA_DEBUG_CACHE="1", PYTHONUNBUFFERED="1") as client:
        eventually(lambda: log.read_text().count("model loaded") == 2)
        when_ready = compiled()
        check_answers(client, server)
    return when_ready, compiled()


def test_two_workers_serve_and_each_kernel_is_compiled_once(compiled_by_two_workers):
    when_ready, _ = compiled_by_two_workers
    assert any("run_forest" in name for name in when_ready)
    assert len(set(when_ready)) == len(when_ready)


def test_no_request_waits_for_the_compiler(compiled_by_two_workers):
    when_ready, in_the_end = compiled_by_two_workers
    assert in_the_end == when_ready


def test_one_worker_serves_tls_with_no_writable_cache(image, server, tmp_path):
    tls = {"MHRISK_SSL_CERTFILE": f"{image.root}/tls/cert.pem", "MHRISK_SSL_KEYFILE": f"{image.root}/tls/key.pem"}
    with image.running(tmp_path / "log", NUMBA_CACHE_DIR=f"{image.root}/home/numba", **tls) as client:
        check_answers(client, server)


def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and completed([*command, "version"]).returncode == 0:
            return command
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("needs docker compose or docker-compose")


def test_the_compose_file_is_valid_and_wants_keys(tmp_path):
    command = [*compose_command(), "--file", COMPOSE, "config"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "MODELS": str(tmp_path)}
    refusal = completed(command, env=environment)
    assert refusal.returncode != 0
    assert "one or more keys" in refusal.stdout
    service = yaml.safe_load(output_of(command, env=environment | {"MHRISK_API_KEYS": "key"}))["services"]["mhrisk"]
    assert service["read_only"]
    assert set(service["environment"]) <= SETTINGS
    assert int(service["stop_grace_period"].removesuffix("s")) > SHUTDOWN_SECONDS


def test_the_kubernetes_manifest_is_valid_and_fits_the_service(server):
    documents = list(yaml.safe_load_all(KUBERNETES.read_text()))
    report = output_of([TOOLS / "kubernetes-validate", "--strict", KUBERNETES])
    assert report.count("passed") == len(documents), report
    pod = documents[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["enableServiceLinks"] is False
    assert (
        pod["terminationGracePeriodSeconds"] > SHUTDOWN_SECONDS + container["lifecycle"]["preStop"]["sleep"]["seconds"]
    )
    assert {variable["name"] for variable in container["env"]} <= SETTINGS
    assert str(container["ports"][0]["containerPort"]) == dict(instructions())["EXPOSE"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.client.get(container[probe]["httpGet"]["path"]).status_code == 200
