"""Plain SQL values to and from Google's Value and ProtoRows messages. `sql_types` describes the values."""

cimport cython
from libc.math cimport isinf
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove

from tabletdb.protocol._wire cimport (
    VARINT, Buffer, Field, Span, buffer_bytes, put_byte, put_delimited, put_span, put_varint, read_field, reserve,
    span_bytes, span_of, span_size, varint_size,
)

from datetime import date

cdef enum:
    BYTES = 1, STRING, INT64, FLOAT32, FLOAT64, BOOL, TIMESTAMP, DATE, ARRAY, STRUCT, MAP

# Tags: of Value's fields, of an ArrayValue's and a ProtoRows' values, and of the numbers in a timestamp or a date.
cdef enum:
    BYTES_VALUE = 0x12
    STRING_VALUE = 0x1A
    ARRAY_VALUE = 0x22
    INT_VALUE = 0x30
    TYPE = 0x3A
    BOOL_VALUE = 0x50
    FLOAT_VALUE = 0x59
    TIMESTAMP_VALUE = 0x62
    DATE_VALUE = 0x6A
    ELEMENT = 0x0A
    ROW_VALUE = 0x12
    FIRST_NUMBER = 0x08

cdef int64_t epoch_ordinal = date(1970, 1, 1).toordinal()
cdef int64_t first_second = (1 - epoch_ordinal) * 86_400
cdef int64_t last_second = (date.max.toordinal() + 1 - epoch_ordinal) * 86_400 - 1


@cython.final
cdef class Codec:
    """For one type."""

    cdef int kind
    cdef uint64_t tag
    cdef list members

    def __cinit__(self, of):
        self.kind = of.kind
        self.members = [Codec(member) for member in of.members]
        self.tag = (
            BYTES_VALUE if self.kind == BYTES else STRING_VALUE if self.kind == STRING
            else INT_VALUE if self.kind == INT64 else FLOAT_VALUE if self.kind <= FLOAT64
            else BOOL_VALUE if self.kind == BOOL else TIMESTAMP_VALUE if self.kind == TIMESTAMP
            else DATE_VALUE if self.kind == DATE else ARRAY_VALUE
        )

    cdef int write_field(self, Buffer* buffer, uint8_t tag, value) except -1:
        cdef size_t start = begin_message(buffer, tag)
        self.write(buffer, value)
        return end_message(buffer, start)

    cdef int write(self, Buffer* buffer, value) except -1:
        cdef bytes data
        cdef double real
        cdef size_t start
        if value is None:
            return 0
        if self.kind <= STRING:
            data = <bytes?>value if self.kind == BYTES else (<str?>value).encode()
            reserve(buffer, 11 + len(data))
            put_delimited(buffer, self.tag, span_of(data))
        elif self.kind == INT64 or self.kind == BOOL:
            put_number(buffer, self.tag, value)
        elif self.kind <= FLOAT64:
            real = value
            reserve(buffer, 9)
            put_byte(buffer, self.tag)
            put_span(buffer, Span(<uint8_t*>&real, <uint8_t*>&real + 8))
        else:
            start = begin_message(buffer, self.tag)
            self.write_parts(buffer, value)
            end_message(buffer, start)
        return 0

    cdef int write_parts(self, Buffer* buffer, value) except -1:
        cdef size_t element, pair
        cdef int64_t micros
        if self.kind == TIMESTAMP:
            micros = value
            put_number(buffer, FIRST_NUMBER, micros // 1_000_000)
            put_number(buffer, 2 * FIRST_NUMBER, micros % 1_000_000 * 1000)
        elif self.kind == DATE:
            day = date.fromordinal(value + epoch_ordinal)
            put_number(buffer, FIRST_NUMBER, day.year)
            put_number(buffer, 2 * FIRST_NUMBER, day.month)
            put_number(buffer, 3 * FIRST_NUMBER, day.day)
        elif self.kind == ARRAY:
            for each in value:
                (<Codec>self.members[0]).write_field(buffer, ELEMENT, each)
        elif self.kind == STRUCT:
            for place, each in enumerate(value.values() if type(value) is dict else value):
                (<Codec>self.members[place]).write_field(buffer, ELEMENT, each)
        else:
            for key, each in (<dict?>value).items():
                element = begin_message(buffer, ELEMENT)
                pair = begin_message(buffer, ARRAY_VALUE)
                (<Codec>self.members[0]).write_field(buffer, ELEMENT, key)
                (<Codec>self.members[1]).write_field(buffer, ELEMENT, each)
                end_message(buffer, pair)
                end_message(buffer, element)
        return 0

    cdef object read(self, Span message, bint is_parameter):
        cdef Field field
        cdef double real
        if not find_value(message, self.tag, &field):
            return None
        if self.kind == BYTES:
            return span_bytes(field.span)
        if self.kind == STRING:
            return (<const char*>field.span.at)[:span_size(field.span)].decode()
        if self.kind == INT64:
            return <int64_t>field.integer
        if self.kind == BOOL:
            return field.integer != 0
        if self.kind <= FLOAT64:
            memcpy(&real, field.span.at, 8)
            if self.kind == FLOAT32 and isinf(<float>real) and not isinf(real):
                raise ValueError(f"{real} is too large for a FLOAT32")
            return <double><float>real if self.kind == FLOAT32 else real
        if self.kind <= DATE:
            return self.read_time(field.span, is_parameter)
        return self.read_parts(field.span, is_parameter)

    cdef object read_time(self, Span message, bint is_parameter):
        cdef Field field
        cdef int64_t[4] numbers = [0, 0, 0, 0]
        while read_field(&message, &field):
            if field.tag & 7 == VARINT and field.tag >> 3 < 4:
                numbers[field.tag >> 3] = <int64_t>field.integer
        if self.kind == DATE:
            return date(numbers[1], numbers[2], numbers[3]).toordinal() - epoch_ordinal
        if is_parameter and not (first_second <= numbers[1] <= last_second and 0 <= numbers[2] < 1_000_000_000):
            raise ValueError("a timestamp must lie in the years 1 to 9999")
        return numbers[1] * 1_000_000 + numbers[2] // 1000

    cdef object read_parts(self, Span array, bint is_parameter):
        cdef Field field, pair
        cdef list parts = []
        while read_field(&array, &field):
            if field.tag != ELEMENT:
                continue
            if self.kind == ARRAY:
                parts.append((<Codec>self.members[0]).read(field.span, is_parameter))
            elif self.kind == STRUCT:
                parts.append((<Codec>self.members[len(parts)]).read(field.span, is_parameter))
            elif find_value(field.span, ARRAY_VALUE, &pair):
                parts.append([(<Codec>member).read(next_element(&pair.span), is_parameter) for member in self.members])
        return parts if self.kind == ARRAY else tuple(parts) if self.kind == STRUCT else dict(parts)


# False for NULL.
cdef bint find_value(Span message, uint64_t tag, Field* field) except -1:
    while read_field(&message, field):
        if field.tag == tag:
            return True
        if field.tag != TYPE:
            raise ValueError("a value is not of its type")
    return False


cdef Span next_element(Span* array) except *:
    cdef Field field
    if not read_field(array, &field) or field.tag != ELEMENT:
        raise ValueError("a map's entry is no pair")
    return field.span


cdef inline int put_number(Buffer* buffer, uint8_t tag, int64_t number) except -1:
    reserve(buffer, 11)
    put_byte(buffer, tag)
    put_varint(buffer, <uint64_t>number)
    return 0


# Leaves one byte for the length, and gives the place after it.
cdef inline size_t begin_message(Buffer* buffer, uint8_t tag) except 0:
    put_number(buffer, tag, 0)
    return buffer.size


cdef inline int end_message(Buffer* buffer, size_t start) except -1:
    cdef size_t size = buffer.size - start, extra = varint_size(size) - 1
    if extra:
        reserve(buffer, extra)
        memmove(buffer.data + start + extra, buffer.data + start, size)
    buffer.size = start - 1
    put_varint(buffer, size)
    buffer.size += size
    return 0


def encode_value(value, of):
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    try:
        Codec(of).write(&buffer, value)
        return buffer_bytes(&buffer)
    finally:
        free(buffer.data)


def decode_value(bytes data not None, of, bint is_parameter):
    return Codec(of).read(span_of(data), is_parameter)


def encode_rows(rows, tuple types not None):
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    cdef list codecs = [Codec(of) for of in types]
    cdef Py_ssize_t place
    try:
        for row in rows:
            for place in range(len(codecs)):
                (<Codec>codecs[place]).write_field(&buffer, ROW_VALUE, row[place])
        return buffer_bytes(&buffer)
    finally:
        free(buffer.data)


def decode_columns(bytes data not None, tuple types not None):
    cdef Span rest = span_of(data)
    cdef Field field
    cdef list codecs = [Codec(of) for of in types], columns = [[] for _ in types]
    cdef Py_ssize_t place = 0
    while read_field(&rest, &field):
        if field.tag == ROW_VALUE:
            (<list>columns[place]).append((<Codec>codecs[place]).read(field.span, False))
            place = (place + 1) % len(codecs)
    if place:
        raise ValueError("the last row is cut short")
    return columns
