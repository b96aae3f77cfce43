"""Load a folder of HTML as the Bigtable paper's Webtable: a map-only job over a list of files.

    tabletdb job examples/load_webtable.py folder=/usr/share/doc/python3/html

A page's row has `contents:html` and `contents:text`. Each page that links to it adds a column `anchor:ITS_KEY`, which
holds the text of its first such link. The two families are in different locality groups, so a scan of the anchors
reads no page. The output is a bulk load: the table gets the whole folder when the job ends, or nothing.
"""

from pathlib import Path
from urllib.parse import urljoin

from webpages import Page, row_key

from tabletdb import Family
from tabletdb.client.mapreduce import Job, TableOutputFormat


class LoadWebtable(Job):
    def __init__(self, folder, site="https://docs.python.org/3/", table="webtable"):
        self.folder = Path(folder).resolve(strict=True)
        self.site = site
        self.input = sorted(self.folder.rglob("*.html"))
        families = {"contents": Family(group="pages"), "anchor": Family(group="links")}
        self.output = TableOutputFormat(None, table, families=families, create=True, bulk=True)

    def map(self, path):
        url = urljoin(self.site, path.relative_to(self.folder).as_posix())
        key, html = row_key(url), path.read_bytes()
        page = Page(html.decode())
        yield key, {"contents:html": html, "contents:text": page.text}

        seen = {None, key}
        for address, text in page.links:
            target = row_key(urljoin(url, address))
            if target not in seen:
                seen.add(target)
                self.counters["links"] += 1
                yield target, {f"anchor:{key}": text}
