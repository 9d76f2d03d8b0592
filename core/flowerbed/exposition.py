"""Builds Prometheus metrics and serves them, for an agent and for a run alike."""

import socketserver
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

_Values = float | None | Mapping[Any, float | None]


def family(name: str, text: str, values: _Values, by: str = "", **fixed: str) -> Metric:
    """Return a metric with one value, or one for each value of the label `by`. None is left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"flowerbed_{name}", text, labels=[*fixed, by])
    for label, value in values.items() if isinstance(values, Mapping) else [("", values)]:
        if value is not None:
            metric.add_metric([*fixed.values(), *([label] if by else [])], float(value))
    return metric


class MetricsServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    render: Callable[[], bytes]

    def start(self, poll_seconds: float = 0.5) -> None:
        threading.Thread(
            target=self.serve_forever, args=[poll_seconds], name="metrics", daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class MetricsHandler(BaseHTTPRequestHandler):
    server: MetricsServer

    def do_GET(self) -> None:
        if self.path.partition("?")[0] == "/metrics":
            self.send_metrics()
        else:
            self.send_error(HTTPStatus.NOT_FOUND, "Ask for /metrics")

    def send_metrics(self) -> None:
        self.send_body(self.server.render(), "text/plain; version=0.0.4; charset=utf-8")

    def send_body(self, body: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would wear out an SD card, or fill the run's terminal."""
