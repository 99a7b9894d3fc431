"""Turning the redirect on from a program. docs/switching.md describes it."""


def install(*peers: str) -> None:
    """Makes inferq run the models of the named packages, by default of onnxruntime and openvino.

    It holds in this process and in every Python process that this one starts later. Raises
    `RuntimeError` if one of the real packages has already been imported.
    """
    # Imported here so that a copy of the package's folder alone can do everything else.
    import _inferq_redirect

    _inferq_redirect.install(peers or _inferq_redirect.PEERS)
