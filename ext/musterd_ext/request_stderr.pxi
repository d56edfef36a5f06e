# A task's stderr. Clients wrap it as below and escape nothing but bytes above 127, so it may hold any tag.
#
#   <stderr_out> <core_client_version>…</core_client_version> <![CDATA[
#   <message>…</message> <stderr_txt>…</stderr_txt> <message>…</message>      each is optional
#   ]]> </stderr_out>

cdef enum:
    MAX_MESSAGE_BYTES = 4096
    LONGEST_ESCAPE = 6


cdef Span skip_version(Span text) noexcept:
    cdef Span rest = skip_space(text)
    if skip_word(&rest, "<core_client_version>"):
        rest.start = find_byte(rest, b"<")
        if rest.start != NULL and skip_word(&rest, "</core_client_version>"):
            return skip_space(rest)
    return skip_space(text)


cdef inline bint is_wrapped(Span text) noexcept:
    return starts_with(skip_version(text), "<![CDATA[")


cdef bint continues_report(Span rest) noexcept:
    """Whether this is what a client writes after a stderr, and not more of the stderr."""
    rest = skip_space(rest)
    if skip_word(&rest, "</result>"):
        rest = skip_space(rest)
        return starts_with(rest, "<") and not starts_with(rest, "</stderr_txt>")
    return starts_with(rest, "<file_info>")


cdef bint take_wrapped_stderr(Span* rest, Span* content) noexcept:
    """Moves past the first end tag that stands as a client would put it, if there is one.

    Past any other end tag, the search stops at the next wrapped stderr. That keeps the whole scan linear.
    """
    cdef Span after = rest[0]
    cdef const byte* tag
    cdef bint passed_an_end = False
    if not is_wrapped(after):
        return False
    while True:
        after.start = tag = find_byte(after, b"<")
        if tag == NULL:
            return False
        if skip_word(&after, "</stderr_out>"):
            if ends_with(trim_end(Span(rest.start, tag)), "]]>") and continues_report(after):
                content[0] = Span(rest.start, tag)
                rest[0] = after
                return True
            passed_an_end = True
        elif passed_an_end and skip_word(&after, "<stderr_out>"):
            if is_wrapped(after):
                return False
        else:
            after.start += 1


cdef str read_stderr(Span text, Py_ssize_t max_bytes):
    """The client's leading message, then the last `max_bytes` of the rest."""
    cdef Span message, window
    cdef bytes kept
    text = skip_version(text)
    if skip_word(&text, "<![CDATA[") and ends_with(text, "]]>"):
        text.end -= 3
    text = trim(text)
    message = Span(text.start, text.start)
    window = head(text, MAX_MESSAGE_BYTES)
    if starts_with(window, "<message>") and skip_past(&window, "</message>"):
        message.end = window.start
        text = skip_space(Span(message.end, text.end))
    kept = unwrap_output(text, max_bytes * LONGEST_ESCAPE + MAX_MESSAGE_BYTES)
    if len(kept) > max_bytes:
        kept = kept[len(kept) - max_bytes:]
    kept = join_lines(unescape(message, True), kept)
    return decode(span_of(kept))


cdef bytes unwrap_output(Span text, Py_ssize_t window):
    """Without the `stderr_txt` tags, whose end may be missing or be followed by a message."""
    cdef Span output, trailer
    if not skip_word(&text, "<stderr_txt>"):
        return unescape(tail(text, window), True)
    skip_word(&text, "\r")
    skip_word(&text, "\n")
    output = text = tail(text, window)
    while length(output) and not (output.end[-1] == b">" and ends_with(output, "</stderr_txt>")):
        output.end -= 1
    if length(output) == 0:
        return unescape(text, True)
    trailer = skip_space(Span(output.end, text.end))
    output.end -= strlen("</stderr_txt>")
    return join_lines(unescape(trim_end(output), True), unescape(trailer, True))


cdef inline bytes join_lines(bytes first, bytes second):
    return first + b"\n" + second if first and second else first or second
