# Numbers and text out of trimmed spans.

cdef double LARGEST_NUMBER = 1e30
cdef enum:
    MAX_NUMBER_BYTES = 400  # "%f" of the largest double takes 316
    EXACT_DIGITS = 15  # so many digits fit a double, so one division rounds them correctly


cdef double read_number(Span text) except? -1:
    """The number, brought within range. NaN if it is not a finite number."""
    cdef Span rest = text
    cdef bint negative = skip_word(&rest, "-"), in_fraction = False
    cdef int64_t digits = 0
    cdef double scale = 1
    if length(text) > MAX_NUMBER_BYTES:
        return NAN
    if length(rest) > 7 and ends_with(rest, ".000000") and is_digit(rest.end[-8]):
        rest.end -= 7
        if find_byte(rest, b".") != NULL:
            return NAN
    if not 0 < length(rest) <= EXACT_DIGITS or not is_digit(rest.start[0]):
        return read_unusual_number(text)
    while rest.start < rest.end:
        if is_digit(rest.start[0]):
            digits = digits * 10 + (rest.start[0] - c"0")
            if in_fraction:
                scale *= 10
        elif rest.start[0] == b"." and not in_fraction:
            in_fraction = True
        else:
            return read_unusual_number(text)
        rest.start += 1
    return -(digits / scale) if negative else digits / scale


cdef double read_unusual_number(Span text) except? -1:
    cdef double number
    try:
        number = float(bytes_of(text))
    except ValueError:
        return NAN
    return min(max(number, -LARGEST_NUMBER), LARGEST_NUMBER) if isfinite(number) else NAN


cdef object read_int64(Span text):
    """Read apart from other numbers, since a double would round it."""
    cdef bint negative = skip_word(&text, "-")
    cdef int64_t number = 0
    if length(text) == 0:
        return None
    while text.start < text.end:
        if not is_digit(text.start[0]):
            return None
        if number > (INT64_MAX - (text.start[0] - c"0")) // 10:
            number = INT64_MAX
        else:
            number = number * 10 + (text.start[0] - c"0")
        text.start += 1
    return -number if negative else number


cdef str decode(Span text):
    cdef str decoded = PyUnicode_DecodeUTF8(<const char*>text.start, length(text), "replace")
    return decoded if find_byte(text, 0) == NULL else decoded.replace("\0", "\ufffd")


cdef str read_escaped(Span text):
    cdef bytes plain
    if find_byte(text, b"&") == NULL:
        return decode(text)
    plain = unescape(text, False)
    return decode(span_of(plain))


cdef bytes unescape(Span text, bint high_bytes_only):
    """Clients escape byte by byte, so `&#N;` is one byte and not one character."""
    cdef bytes buffer
    cdef byte* out
    cdef Py_ssize_t size = 0
    cdef int escaped
    if find_byte(text, b"&") == NULL:
        return bytes_of(text)
    buffer = PyBytes_FromStringAndSize(NULL, length(text))
    out = buffer
    while text.start < text.end:
        escaped = take_entity(&text, high_bytes_only) if text.start[0] == b"&" else -1
        if escaped < 0:
            escaped = text.start[0]
            text.start += 1
        out[size] = escaped
        size += 1
    return buffer[:size]


cdef int take_entity(Span* text, bint high_bytes_only) noexcept:
    """Moves past an entity and returns its byte, or else stays and returns -1."""
    cdef Span rest = text[0]
    cdef int number = 0, digits = 0
    if skip_word(&rest, "&#"):
        while digits < 3 and rest.start < rest.end and is_digit(rest.start[0]):
            number = number * 10 + (rest.start[0] - c"0")
            rest.start += 1
            digits += 1
        if digits == 0 or number > 255 or (high_bytes_only and number < 128) or not skip_word(&rest, ";"):
            return -1
        text[0] = rest
        return number
    if high_bytes_only:
        return -1
    return (
        c"<" if skip_word(text, "&lt;")
        else c">" if skip_word(text, "&gt;")
        else c"&" if skip_word(text, "&amp;")
        else c'"' if skip_word(text, "&quot;")
        else c"'" if skip_word(text, "&apos;")
        else -1
    )
