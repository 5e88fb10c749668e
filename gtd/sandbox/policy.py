"""What a sandboxed command may reach. One policy serves every runtime, and both systems."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from gtd.sandbox import toolchains, user_settings
from gtd.town.paths import SandboxDir, Town
from gtd.town.records import Value
from gtd.town.settings import SandboxSettings

# No other variable of the user's gets in, as any may be a secret.
_HARMLESS_VARIABLES = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|NO_COLOR|USER|LOGNAME|SHELL"
    r"|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|GT_(TOWN_ROOT|RUN|HELPER)"
    r"|CC|CXX|(C|CXX|CPP|LD)FLAGS|(LD_)?LIBRARY_PATH|CPATH|PKG_CONFIG_PATH|SDKROOT|DEVELOPER_DIR"
    r"|(JAVA|MAVEN|RUSTUP|VOLTA)_HOME|(PYENV|RBENV|NODENV|GOENV)_(ROOT|VERSION)|GOROOT|GOFLAGS"
    r"|(NVM|ASDF|ASDF_DATA|MISE_DATA|SDKMAN|FNM)_DIR|CONDA_PREFIX|RUSTUP_TOOLCHAIN|GOTOOLCHAIN"
    r"|UV_PYTHON_INSTALL_DIR|HOMEBREW_PREFIX|NIX_LD(_LIBRARY_PATH)?|LOCALE_ARCHIVE"
)
# Each variable's folder in the rig's cache.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "GOMODCACHE": "go-modules",
}
# Cargo has no variable for these, so they are links in the home.
_CACHE_LINKS = {".cargo/registry": "cargo-registry", ".cargo/git": "cargo-git"}


class Api(Value, frozen=True):
    """Where the proxy takes calls to the model, and the headers that hold the key."""

    url: str
    headers: dict[str, str]
    # A pattern for the paths that the key is for.
    paths: str

    def serves(self, target: str) -> bool:
        """`target` is passed on as it is, so all of it up to its query has to match."""
        return bool(re.fullmatch(self.paths, target.partition("?")[0]))


class Needs(Value, frozen=True):
    """What a program needs from its sandbox, beyond what every command has."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    env: dict[str, str] = {}
    # Variables that are passed on by name, because their values must not be stored.
    secrets: tuple[str, ...] = ()
    # What its home has, by relative path: a file's content, or the target of a link.
    home: dict[str, bytes | Path] = {}

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(
            self.read + other.read,
            self.write + other.write,
            self.env | other.env,
            self.secrets + other.secrets,
            self.home | other.home,
        )


class Network(Value, frozen=True):
    # Where the proxy is, on the sandbox's loopback.
    port: int
    token: str
    # The ports of this machine's own services that may be reached.
    services: tuple[int, ...] = ()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        names = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        env = dict.fromkeys(names, self.url) | {"NO_PROXY": "localhost,127.0.0.1,::1"}
        env |= {name.lower(): value for name, value in env.items()}
        env |= dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), self.url)
        return env | {"NODE_USE_ENV_PROXY": "1", "GT_PROXY": self.url, "GT_PROXY_TOKEN": self.token}


class Policy(Value, frozen=True):
    """Where paths lie within each other, the innermost decides."""

    cwd: Path
    folder: SandboxDir
    needs: Needs
    # Out of reach even if they lie within a folder of the system.
    hidden: tuple[Path, ...]
    network: Network | None = None
    # The folder of the keeper's run, if the command is its agent.
    run: str = ""

    def environment(self, outside: Mapping[str, str]) -> dict[str, str]:
        return {n: outside[n] for n in self.needs.secrets if n in outside} | self.needs.env


def policy_for(
    town: Town, settings: SandboxSettings, folder: SandboxDir, cwd: Path, env: Mapping[str, str]
) -> Policy:
    """What every command in the folder's sandbox gets. `env` is the user's environment."""
    home = Path(env.get("HOME") or Path.home())
    read, write = _expanded(settings.read, home), _expanded(settings.write, home)
    programs = toolchains.readable(env.get("PATH", os.defpath), home)
    managers, packages = toolchains.managers(home), toolchains.python_packages(home)
    tools = user_settings.of_tools(env, home)
    variables = {name: value for name, value in env.items() if _HARMLESS_VARIABLES.fullmatch(name)}
    variables |= tools.env | {name: str(folder.cache / part) for name, part in _CACHES.items()}
    variables |= {
        "HOME": str(folder.home),
        "PATH": f"{env.get('PATH', os.defpath)}{os.pathsep}{folder.home}/.local/bin",
        "PWD": str(cwd),
        "TERM": "xterm-256color",
        # The cache is another mount, so no hard link can reach it.
        "UV_LINK_MODE": "copy",
        "POETRY_VIRTUALENVS_PATH": str(folder.home / ".virtualenvs"),
        # Otherwise its shims refuse to run in a checkout that has a mise.toml.
        "MISE_TRUSTED_CONFIG_PATHS": str(cwd),
    }
    links: dict[str, bytes | Path] = {
        name: folder.cache / part for name, part in _CACHE_LINKS.items()
    }
    # A tool finds what it keeps under the user's home at the same place in the private one.
    links |= mirrored([*managers, *tools.read, *read, *write], home)
    home_files: dict[str, bytes | Path] = {**tools.files}
    # Yarn 1 looks for a newer Yarn, and every report would list that host as refused.
    home_files[".yarnrc"] = b"disable-self-update-check true\n" + tools.files.get(".yarnrc", b"")
    # Not links, so that the agent can install packages of its own beside these.
    home_files |= {f"{p.relative_to(home)}/user.pth": os.fsencode(p) for p in packages}
    found = (*programs, *managers, *packages, *tools.read)
    outside_town = (path for path in found if not town.contains(str(path)))
    needs = Needs(
        read=(*outside_town, *_own_code(), folder.given, *read),
        write=(cwd, folder.home, folder.temp, folder.cache, *write),
        env=variables,
        secrets=settings.env,
        home=home_files | links,
    )
    return Policy(cwd, folder, needs, (home, town.root))


def _expanded(paths: Iterable[str], home: Path) -> list[Path]:
    return [home / path[1:].lstrip("/") if path.startswith("~") else Path(path) for path in paths]


def mirrored(paths: Iterable[Path], home: Path) -> dict[str, bytes | Path]:
    below = (path for path in paths if home in path.parents and ".." not in path.parts)
    return {str(path.relative_to(home)): path for path in below if path.exists()}


def code_paths() -> list[Path]:
    """Where gtd and its libraries are imported from."""
    return [Path(__file__).parents[2], Path(msgspec.__file__).parents[1]]


def _own_code() -> list[Path]:
    python = toolchains.program_files(Path(sys.executable), Path.home())
    prefixes = (Path(prefix) for prefix in (sys.prefix, sys.base_prefix))
    # Under ~/.local, only Python's own part.
    libraries = [p / "lib" if p in (Path.home(), Path.home() / ".local") else p for p in prefixes]
    return [*python, *libraries, Path(__file__).parents[1], code_paths()[1]]


def make_folders(folder: SandboxDir) -> None:
    """A backup leaves some of them out."""
    folder.path.parent.mkdir(0o700, parents=True, exist_ok=True)
    for path in (folder.home, folder.temp, folder.cache, folder.given):
        path.mkdir(0o700, parents=True, exist_ok=True)
        path.chmod(0o700)  # An agent can lock one, and the cache is its neighbours' too.
    for part in _CACHE_LINKS.values():
        if not os.path.lexists(folder.cache / part):
            (folder.cache / part).mkdir(exist_ok=True)


def lay_out(policy: Policy) -> None:
    """Make the sandbox's folders, and the template from which its home is filled."""
    folder = policy.folder
    make_folders(folder)
    shutil.rmtree(folder.home_template, ignore_errors=True)
    folder.home_template.mkdir()
    # The longest first: what is within a linked folder must not be written through the link.
    for name in sorted(policy.needs.home, reverse=True):
        path, content = folder.home_template / name, policy.needs.home[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif not path.exists():
            path.symlink_to(content)
        elif content.is_dir():
            for entry in content.iterdir():
                if not os.path.lexists(path / entry.name):
                    (path / entry.name).symlink_to(entry)
