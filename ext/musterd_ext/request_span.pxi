# Stretches of the text being scanned, and searches that stay inside them.

ctypedef unsigned char byte


cdef struct Span:
    const byte* start
    const byte* end


cdef inline Span span_of(bytes data) noexcept:
    cdef const byte* start = data
    return Span(start, start + len(data))


cdef inline bytes bytes_of(Span text):
    return PyBytes_FromStringAndSize(<const char*>text.start, length(text))


cdef inline Py_ssize_t length(Span text) noexcept:
    return text.end - text.start


cdef inline Span head(Span text, Py_ssize_t size) noexcept:
    return Span(text.start, text.start + min(size, length(text)))


cdef inline Span tail(Span text, Py_ssize_t size) noexcept:
    return Span(text.end - min(size, length(text)), text.end)


cdef inline bint is_space(byte c) noexcept:
    return c == b" " or b"\t" <= c <= b"\r"


cdef inline bint is_digit(byte c) noexcept:
    return b"0" <= c <= b"9"


cdef inline Span skip_space(Span text) noexcept:
    while text.start < text.end and is_space(text.start[0]):
        text.start += 1
    return text


cdef inline const byte* skip_words_above(Span text, byte floor) noexcept:
    """Moves eight bytes at a time while all are above `floor`, which is below 128."""
    cdef uint64_t word, ones = 0x0101010101010101ULL
    while length(text) >= 8:
        memcpy(&word, text.start, 8)
        if (word - ones * (floor + 1)) & ~word & (ones << 7):
            break
        text.start += 8
    return text.start


cdef inline Span trim_end(Span text) noexcept:
    while text.start < text.end and is_space(text.end[-1]):
        text.end -= 1
    return text


cdef inline Span trim(Span text) noexcept:
    return trim_end(skip_space(text))


cdef inline bint equal(Span one, Span other) noexcept:
    return length(one) == length(other) and memcmp(one.start, other.start, length(one)) == 0


cdef inline bint starts_with(Span text, const char* word) noexcept:
    cdef Py_ssize_t size = strlen(word)
    return length(text) >= size and memcmp(text.start, word, size) == 0


cdef inline bint ends_with(Span text, const char* word) noexcept:
    return starts_with(tail(text, strlen(word)), word)


cdef inline bint skip_word(Span* text, const char* word) noexcept:
    """Moves past `word` if it comes next."""
    if not starts_with(text[0], word):
        return False
    text.start += strlen(word)
    return True


cdef inline bint take_number(Span* text, Py_ssize_t most_digits, int64_t* value) noexcept:
    """Moves past the digits that come next. False if there are none, or too many. Allow 18 at most."""
    cdef const byte* start = text.start
    value[0] = 0
    while length(text[0]) and is_digit(text.start[0]):
        if text.start - start == most_digits:
            return False
        value[0] = 10 * value[0] + (text.start[0] - c"0")
        text.start += 1
    return text.start > start


cdef inline const byte* find_byte(Span text, byte wanted) noexcept:
    if text.start < text.end and text.start[0] == wanted:  # so common that the call is worth saving
        return text.start
    return <const byte*>memchr(text.start, wanted, length(text))


cdef inline bint skip_past(Span* text, const char* word) noexcept:
    """Moves past the first `word`, if there is one."""
    cdef Span rest = text[0]
    while True:
        rest.start = find_byte(rest, word[0])
        if rest.start == NULL:
            return False
        if skip_word(&rest, word):
            text[0] = rest
            return True
        rest.start += 1
