"""The values of JSON Schema's `format` keyword."""

FORMATS = {
    "date-time": "2030-01-31T09:00:00Z",
    "date": "2030-01-31",
    "time": "09:00:00Z",
    "duration": "P1DT12H",
    "email": "ada@example.com",
    "idn-email": "ada@example.com",
    "hostname": "example.com",
    "idn-hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a",
    "uri-reference": "/a?b=c",
    "iri": "https://example.com/a",
    "iri-reference": "/a?b=c",
    "uri-template": "/orders/{id}",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "json-pointer": "/lines/0",
    "relative-json-pointer": "1/sku",
    "regex": "^[a-z]+$",
}
"""The standard formats, which are enforced, each with an example."""

NOTES = {
    *("password", "byte", "binary", "base64", "base64url", "html", "commonmark"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float", "double", "decimal", "decimal128"),
}
"""OpenAPI's formats that say how to show or store a value. They check nothing."""
