"""A daemon's HTTP port, as a scraper sees it."""

import json
import re
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.support.serve import wait_until


class Web:
    def __init__(self, url, tls=None):
        self.url = url
        self.address = urlsplit(url).hostname, urlsplit(url).port
        self._tls = tls

    @classmethod
    def of(cls, daemon, tls=None):
        """From its log, where an operator would look."""
        return cls(wait_until(lambda: re.findall(r"metrics at (\S+/)metrics", daemon.log.read_text()))[-1], tls)

    def get(self, path, method="GET", **headers):
        """The response, with its body as `text`."""
        connection = HTTPSConnection(*self.address, context=self._tls) if self._tls else HTTPConnection(*self.address)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def status(self, query=""):
        return json.loads(self.get(f"/status.json{query}").text)

    def metric(self, name, **labels):
        """Summed over the labels that are not given."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"tabletdb_{name}" and labels.items() <= sample.labels.items()
        )
