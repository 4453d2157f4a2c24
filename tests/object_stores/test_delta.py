"""Delta tables, whose logs the deltalake library reads through a connection of its own."""

import deltalake
import pyarrow as pa

import swiftdask as sd
from swiftdask.io.locations import locate
from tests.fixtures.tables import cells


def test_a_delta_table_gives_its_live_rows(folder_url):
    url = f"{folder_url}/table"
    options = {"partition_by": "site", "storage_options": locate(url).library_options()}
    for patient in "ab":
        deltalake.write_deltalake(
            url, pa.table({"p": [patient], "site": ["x y"]}), mode="overwrite", **options
        )
    for source in (url, folder_url, f"{url}/*/*.parquet"):
        assert cells(sd.read(source, "p,site")) == {("b", "x y"): 1}
