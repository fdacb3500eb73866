"""Oversized and malformed requests that the server must reject.

Each value of `HOSTILE_REQUESTS` is a function that returns the path, body, content type and expected error code.
"""

import gzip
import io
import json
import zipfile
from compression import zstd

import httpx
import numpy as np
import openpyxl
import pyarrow as pa
from pyarrow import feather, parquet

BLOCKS_PER_GIGABYTE = 64
BLOCK_BYTES = 2**24


def build_json_case(expected_code, formula, **columns):
    body = json.dumps({"formula": formula, "columns": {"y": [0, 1, 0, 1], "x": [1, 2, 4, 3]} | columns})
    return "/v1/fit", body.encode(), "application/json", expected_code


def build_upload_case(expected_code, content, formula="y ~ x"):
    request = httpx.Request(
        "POST", "http://x", files={"file": content}, data={"options": json.dumps({"formula": formula})}
    )
    return "/v1/fit/upload", request.read(), request.headers["content-type"], expected_code


def write_to_bytes(write):
    """Call `write` with an in-memory binary file, and return the bytes written."""
    write(output := io.BytesIO())
    return output.getvalue()


def build_workbook(last_cell="B2"):
    workbook = openpyxl.Workbook()
    workbook.active.append(["y", "x"])
    workbook.active[last_cell] = 1
    return write_to_bytes(workbook.save)


def write_workbook_bomb(output):
    """Write an xlsx file whose worksheet decompresses to 1 GB to `output`."""
    with (
        zipfile.ZipFile(io.BytesIO(build_workbook())) as source_archive,
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as padded_archive,
    ):
        for name in source_archive.namelist():
            with padded_archive.open(name, "w") as member:
                member.write(source_archive.read(name))
                for _ in range(BLOCKS_PER_GIGABYTE * name.endswith("sheet1.xml")):
                    member.write(b" " * BLOCK_BYTES)


def build_zero_table(row_count):
    column = pa.chunked_array([np.zeros(10**6)] * (row_count // 10**6))
    return pa.table({"y": column, "x": column})


def write_long_string_parquet(output):
    table = pa.table({"y": [0, 1] * 8, "x": ["a" * 2**20] * 16})
    with parquet.ParquetWriter(
        output, table.schema, compression="zstd", use_dictionary=False, write_statistics=False
    ) as writer:
        for _ in range(2 * BLOCKS_PER_GIGABYTE):
            writer.write_table(table)


def write_single_batch_arrow(output):
    column = pa.array(np.zeros(150_000_000))
    feather.write_feather(pa.table({"y": column, "x": column}), output, compression="zstd", chunksize=len(column))


VALID_CSV = b"y,x\n" + b"0,1.5\n1,2.5\n" * 500
HOSTILE_REQUESTS = {
    "30 factors joined by *": lambda: build_json_case(
        "too_large", "y ~ " + " * ".join(f"factor(x{i})" for i in range(30))
    ),
    "3,000 nested brackets": lambda: build_json_case("invalid_formula", "y ~ " + "(" * 3000 + "x" + ")" * 3000),
    "deeply nested JSON": lambda: (
        "/v1/fit",
        b'{"rows":' + b"[" * 10**6 + b"]" * 10**6 + b"}",
        "application/json",
        "malformed_request",
    ),
    "30,000,000 empty JSON rows": lambda: (
        "/v1/fit",
        b'{"rows":[' + b"{}," * 30_000_000 + b"{}]}",
        "application/json",
        "too_large",
    ),
    "200,000 levels as a factor": lambda: build_json_case(
        "too_large", "y ~ id", y=[0, 1] * 100_000, id=[f"u{i}" for i in range(200_000)]
    ),
    "a level of 120,000 characters": lambda: build_json_case("too_large", "y ~ g", g=["a" * 120_000, "b", "b", "c"]),
    "1,500 × 1,500 strings as a matrix": lambda: (
        "/v1/standardize",
        json.dumps({"coefficients": [{"term": "x", "estimate": 1}], "covariance": [["a"] * 1500] * 1500}).encode(),
        "application/json",
        "invalid_request",
    ),
    "gzip of 4 GB": lambda: build_upload_case(
        "too_large", gzip.compress(b"y,x\n") + gzip.compress(b"0,1\n" * (BLOCK_BYTES // 4)) * 4 * BLOCKS_PER_GIGABYTE
    ),
    "zstd of 4 GB": lambda: build_upload_case(
        "too_large", zstd.compress(b"y,x\n") + zstd.compress(b"0,1\n" * (BLOCK_BYTES // 4)) * 4 * BLOCKS_PER_GIGABYTE
    ),
    "gzip of 100,000,000 rows": lambda: build_upload_case(
        "too_large", gzip.compress(b"y,x\n") + gzip.compress(b"0,1\n" * (BLOCK_BYTES // 4)) * 24
    ),
    "xlsx of 1 GB": lambda: build_upload_case("too_large", write_to_bytes(write_workbook_bomb)),
    "xlsx with one far cell": lambda: build_upload_case("too_large", build_workbook("XFD1048576")),
    "Parquet of 2 GB of numbers": lambda: build_upload_case(
        "too_large", write_to_bytes(lambda output: parquet.write_table(build_zero_table(130 * 10**6), output))
    ),
    "Parquet of 2 GB of text": lambda: build_upload_case("too_large", write_to_bytes(write_long_string_parquet)),
    "Arrow of 2 GB in one batch": lambda: build_upload_case("too_large", write_to_bytes(write_single_batch_arrow)),
    "cut-off gzip": lambda: build_upload_case("malformed_request", gzip.compress(VALID_CSV)[:-12]),
    "cut-off Parquet": lambda: build_upload_case(
        "malformed_request", write_to_bytes(lambda output: parquet.write_table(build_zero_table(10**6), output))[:-30]
    ),
    "cut-off xlsx": lambda: build_upload_case("malformed_request", build_workbook()[:-200]),
    "cut-off CSV": lambda: build_upload_case("invalid_data", VALID_CSV + b"1"),
    "1e999": lambda: build_upload_case("invalid_data", VALID_CSV + b"1,1e999\n"),
    "1e308": lambda: build_json_case("invalid_data", "y ~ x", x=[1e308, -1e308, 1, 2]),
    "a power that overflows": lambda: build_json_case("invalid_data", "y ~ I(x^9^9^9)"),
}
