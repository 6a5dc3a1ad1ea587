"""Makes Python clients that bring their own CA file, such as Stripe's, trust FTL's proxy too.

It also resolves the names below `localhost`, for which the sandbox has no name server.

Python runs this at every start, so it imports next to nothing and waits for each module to be wanted.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

HERE = __file__.rpartition("/")[0]


def trust_proxy_authority(ssl: "ModuleType") -> None:
    if not hasattr(ssl, "SSLContext"):
        return
    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(self: object, *args: object, **kwargs: object) -> None:
        load(self, *args, **kwargs)
        load(self, HERE + "/authority.pem")

    ssl.SSLContext.load_verify_locations = load_verify_locations


def resolve_local_names(socket: "ModuleType") -> None:
    resolve = getattr(socket, "getaddrinfo", None)
    if resolve is None:
        return

    def getaddrinfo(host: object, *args: object, **kwargs: object) -> object:
        is_local = isinstance(host, str) and host.lower().endswith(".localhost")
        return resolve("localhost" if is_local else host, *args, **kwargs)

    vars(socket)["getaddrinfo"] = getaddrinfo


PATCHES = {"ssl": trust_proxy_authority, "socket": resolve_local_names}


class AfterImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in PATCHES:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: "ModuleType") -> None:
                execute(module)
                PATCHES[name](module)

            vars(spec.loader)["exec_module"] = exec_module
        return spec


def run_other_sitecustomize() -> None:
    """The system or the project may have a `sitecustomize` of its own."""
    place = sys.path.index(HERE)
    del sys.path[place]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.path.insert(place, HERE)
        sys.modules.setdefault(__name__, this)


for loaded in PATCHES.keys() & sys.modules.keys():
    PATCHES[loaded](sys.modules[loaded])
sys.meta_path.insert(0, AfterImport())
run_other_sitecustomize()
