"""Build the Dockerfile and run the image with docker, podman or buildah. benchmarks/run.py uses this module too."""

import ast
import json
import os
import platform
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import uuid
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
BASE_IMAGE = re.search(r"^ARG BASE_IMAGE=(.+)", DOCKERFILE, re.MULTILINE)[1]
# It has its own name, so that no other build mistakes it for BASE_IMAGE.
SUBSTITUTE_BASE_IMAGE = f"localhost/ystd-test-base:{platform.python_version()}"
IMAGE = "localhost/ystd-test"
TMPFS_OPTIONS = "size=64m,mode=1777"
# What a Python built from source links to, beyond Debian's required packages.
PYTHON_LIBRARY_PACKAGES = ("libffi8", "libsqlite3-0", "libssl3")
PIP_OPTIONS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout", "default-timeout")


class BuilderUnavailableError(Exception):
    """No builder can run a container on this machine."""


class CommandError(Exception):
    """A command exited with a nonzero status."""


def run_command(*command):
    """Return the stdout of `command`. Raise `CommandError`, with its output, if it fails."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        output = (result.stdout + result.stderr).strip()
        raise CommandError(f"`{' '.join(map(str, command))}` exited with status {result.returncode}: {output}")
    return result.stdout.strip()


def is_successful(*command):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


@dataclass(frozen=True)
class Container:
    run_prefix: list[str]
    """The argv prefix that runs the entry point, forwards SIGTERM and exits with the container's status."""
    exec_prefix: list[str]
    """The argv prefix that runs a command as the image's user in the running container."""


class ContainerEngine:
    """Docker or Podman."""

    def __init__(self, name):
        self.name = name

    def check_access(self):
        run_command(self.name, "info")

    def has_image(self, image):
        return is_successful(self.name, "image", "inspect", image)

    def build_image(self, image, context_directory, *options):
        run_command(self.name, "build", "--network=host", "--tag", image, *options, context_directory)

    @contextmanager
    def create_container(self, image, port=None):
        """Yield a `Container` confined as in docker-compose.yml, with its server's port at 127.0.0.1:`port`."""
        name = f"ystd-test-{uuid.uuid4().hex}"
        options = ["--read-only", f"--tmpfs=/tmp:{TMPFS_OPTIONS}", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        if port:
            options += [f"--env=YSTD_PORT={port}", f"--publish=127.0.0.1:{port}:{port}"]
        try:
            yield Container([self.name, "run", f"--name={name}", *options, image], [self.name, "exec", name])
        finally:
            is_successful(self.name, "rm", "--force", name)


class Buildah:
    """Buildah, as root, with no container runtime.

    `buildah run` has no read-only root and turns SIGTERM into SIGKILL, so the image runs under chroot instead.
    """

    name = "buildah"
    MOUNT_SCRIPT = f"""
        root=$1; shift
        mount --bind -o ro "$root" "$root"
        mount -t proc proc "$root/proc"
        mount --rbind /dev "$root/dev"
        mount -t tmpfs -o {TMPFS_OPTIONS} tmpfs "$root/dev/shm"
        mount -t tmpfs -o {TMPFS_OPTIONS} tmpfs "$root/tmp"
        exec setpriv --no-new-privs "$@"
    """

    def check_access(self):
        run_command("unshare", "--mount", "true")
        run_command("buildah", "info")

    def has_image(self, image):
        return is_successful("buildah", "inspect", "--type=image", image)

    def build_image(self, image, context_directory, *options):
        # The OCI format has no HEALTHCHECK.
        run_command(
            "buildah", "build", "--isolation=chroot", "--format=docker", "--tag", image, *options, context_directory
        )

    @contextmanager
    def create_container(self, image, port=None):
        """Yield a `Container` with a read-only root, on the host's network, whose server binds 127.0.0.1:`port`."""
        config = json.loads(run_command("buildah", "inspect", "--type=image", image))["OCIv1"]["config"]
        variables = config["Env"] + (["YSTD_HOST=127.0.0.1", f"YSTD_PORT={port}"] if port else [])
        name = run_command("buildah", "from", "--pull-never", image)
        try:
            root = run_command("buildah", "mount", name)
            prefix = ["unshare", "--mount", "sh", "-ec", self.MOUNT_SCRIPT, "sh", root]
            prefix += ["chroot", f"--userspec={config.get('User') or '0:0'}", root, "/usr/bin/env", "-i", *variables]
            yield Container([*prefix, *config.get("Entrypoint", [])], prefix)
        finally:
            run_command("buildah", "rm", name)


def build_substitute_base_image(builder):
    """Build a minimal Debian 12 with a copy of the running Python in /usr/local."""
    python_prefix = Path(sys.base_prefix).resolve()
    if os.geteuid() != 0 or not shutil.which("debootstrap") or python_prefix == Path("/usr"):
        raise BuilderUnavailableError(
            f"cannot pull {BASE_IMAGE}, and a substitute requires root, debootstrap and a Python outside /usr"
        )
    with tempfile.TemporaryDirectory() as context_directory:
        root = Path(context_directory, "root")
        # --foreign only extracts the required packages. Configuring them is slow, and Python does not need it.
        include_option = f"--include={','.join(PYTHON_LIBRARY_PACKAGES)}"
        run_command("debootstrap", "--foreign", "--variant=minbase", include_option, "bookworm", root)
        for package in PYTHON_LIBRARY_PACKAGES:
            run_command("dpkg-deb", "--extract", *root.glob(f"var/cache/apt/archives/{package}_*.deb"), root)
        # Inside a container, debootstrap makes /proc a symbolic link to itself.
        if (root / "proc").is_symlink():
            (root / "proc").unlink()
            (root / "proc").mkdir()
        for directory in ("dev", "var/cache/apt"):
            shutil.rmtree(root / directory)
            (root / directory).mkdir()
        # BASE_IMAGE has no bytecode either.
        ignore = shutil.ignore_patterns("__pycache__", "site-packages", "man")
        shutil.copytree(python_prefix, root / "usr/local", symlinks=True, ignore=ignore, dirs_exist_ok=True)
        run_command("chroot", root, "sh", "-c", "ldconfig && ln -sf python3 /usr/local/bin/python")
        Path(context_directory, "Dockerfile").write_text(
            "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/bin\n"
        )
        builder.build_image(SUBSTITUTE_BASE_IMAGE, context_directory)


def prepare_base_image(builder):
    """Return BASE_IMAGE if it is present or can be pulled, and otherwise SUBSTITUTE_BASE_IMAGE."""
    if builder.has_image(BASE_IMAGE) or is_successful(builder.name, "pull", BASE_IMAGE):
        return BASE_IMAGE
    if not builder.has_image(SUBSTITUTE_BASE_IMAGE):
        build_substitute_base_image(builder)
    return SUBSTITUTE_BASE_IMAGE


def select_builder():
    """Return the first builder that can run the base image, and that image's name."""
    reasons = []
    for builder in (ContainerEngine("docker"), ContainerEngine("podman"), Buildah()):
        if not shutil.which(builder.name):
            reasons.append(f"{builder.name}: not installed")
            continue
        try:
            builder.check_access()
            base_image = prepare_base_image(builder)
            with builder.create_container(base_image) as container:
                run_command(*container.run_prefix, "python", "--version")
            return builder, base_image
        except (BuilderUnavailableError, CommandError) as error:
            reasons.append(f"{builder.name}: {str(error).splitlines()[-1]}")
    raise BuilderUnavailableError("No image builder can run here.\n" + "\n".join(reasons))


def write_pip_secrets(directory):
    """Write the host's package index settings to `directory`, and return the build's `--secret` options."""
    settings = {}
    lines = run_command(sys.executable, "-m", "pip", "config", "list").splitlines()
    # In pip's order of precedence.
    for section in ("global.", "install.", ":env:."):
        pairs = (line.removeprefix(section).split("=", 1) for line in lines if line.startswith(section))
        settings |= {name: ast.literal_eval(value) for name, value in pairs}
    config_lines = ["[global]"]
    options = []
    for name in PIP_OPTIONS:
        # The build cannot read an index on the host's file system.
        if values := [value for value in settings.get(name, "").split() if not value.startswith(("file:", "/"))]:
            config_lines.append(f"{name} = {' '.join(values)}")
    if ca_file := settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile:
        config_lines.append("cert = /run/secrets/ca-certificates")
        options.append(f"--secret=id=ca-certificates,src={ca_file}")
    config_path = Path(directory, "pip.conf")
    config_path.write_text("\n".join(config_lines) + "\n")
    return [*options, f"--secret=id=pip-config,src={config_path}"]


def build_project_image():
    """Build the Dockerfile as IMAGE and return the builder. Raise `BuilderUnavailableError` if there is none."""
    builder, base_image = select_builder()
    if base_image != BASE_IMAGE:
        warnings.warn(f"{builder.name} cannot pull {BASE_IMAGE}, so it builds on {base_image}.", stacklevel=2)
    # Otherwise each build leaves its predecessor behind as an untagged image of 1 GB.
    if builder.has_image(IMAGE):
        is_successful(builder.name, "rmi", IMAGE)
    with tempfile.TemporaryDirectory() as directory:
        builder.build_image(IMAGE, ROOT, f"--build-arg=BASE_IMAGE={base_image}", *write_pip_secrets(directory))
    return builder
