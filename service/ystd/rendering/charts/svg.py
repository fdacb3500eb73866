"""Rendering of a chart as SVG."""

import json
import os
import subprocess
import sys

import vl_convert

from ystd.limits import check_deadline
from ystd.rendering.charts.components import CHART_CONFIG
from ystd.rendering.document import ChartSpec

_SUBPROCESS_SCRIPT = (
    "import json, sys, vl_convert;"
    "sys.stdout.buffer.write(vl_convert.vegalite_to_svg(json.load(sys.stdin), allowed_base_urls=[]).encode())"
)
_renderer_pid: int | None = None


def render_svg(spec: ChartSpec) -> str:
    """Render a Vega-Lite `spec` as SVG with the shared theme, without loading external data."""
    global _renderer_pid
    check_deadline()
    spec = spec | {"config": CHART_CONFIG}
    _renderer_pid = _renderer_pid or os.getpid()
    if _renderer_pid == os.getpid():
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    # vl-convert starts its renderer thread once, on the first chart. A child forked after that does not inherit the
    # thread and would block forever, so it renders in a subprocess.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-c", _SUBPROCESS_SCRIPT]
    process = subprocess.run(command, input=json.dumps(spec).encode(), env=environment, capture_output=True, check=True)
    return process.stdout.decode()
