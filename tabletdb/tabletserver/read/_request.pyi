def read_fields(request: bytes) -> tuple[list[bytes], list[bytes], bytes, int, bool]:
    """Its row keys, its serialized row ranges and filter, its rows_limit, and whether it is reversed."""
