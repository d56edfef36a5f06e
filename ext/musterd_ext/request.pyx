"""Reads the XML-like text that BOINC clients send, as a tree of rules directs.

Time is linear in the text. Recursion follows the rules, never the text, so the rules bound its depth.
Every read goes through a `Span`, whose `start` never passes its `end`.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport NAN, isfinite, isnan
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, int64_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

include "request_span.pxi"
include "request_values.pxi"
include "request_stderr.pxi"


class ScanError(ValueError):
    """Its text is fit to show to the host's owner: it quotes nothing that the host sent."""


cpdef enum Kind:
    RECORD  # makes an object, which its children fill
    GROUP  # its children fill the enclosing object
    INT32
    INT64
    FLOAT
    FLAG
    TEXT
    ESCAPED_TEXT
    STDERR
    RAW  # its bytes go to a function, whose result is kept unless it is None


cdef enum:
    TABLE_SIZE = 256  # a power of two, well above any element's number of children


cdef inline size_t hash_name(Span name) noexcept:
    cdef size_t size = length(name)
    return size * 37 + name.start[0] * 11 + name.start[size // 2] * 5 + name.end[-1]


cdef class Rule:
    """How to read one element, and in which attribute of the enclosing object to put it."""

    cdef readonly bytes tag
    cdef readonly Kind kind
    cdef readonly str attribute
    cdef readonly Py_ssize_t max_bytes
    cdef readonly Py_ssize_t max_count  # 0: a single value, not a tuple
    cdef readonly object make
    cdef readonly tuple children  # owns what `table` points to
    cdef Span name
    cdef PyObject* table[TABLE_SIZE]

    def __cinit__(self, str tag, Kind kind, str attribute="", *, max_bytes=0, max_count=0, make=None,
                  children=()):
        cdef Rule child
        cdef size_t place
        self.tag, self.kind, self.attribute = tag.encode(), kind, attribute
        self.name = span_of(self.tag)
        self.max_bytes, self.max_count = max_bytes, max_count
        self.make, self.children = make, tuple(children)
        if not tag or self.max_bytes < 0 or len(self.children) > TABLE_SIZE // 2:
            raise ValueError(f"the rule for <{tag}> is out of range")
        for child in self.children:
            if child is None:
                raise TypeError(f"a child of <{tag}> is not a rule")
            place = hash_name(child.name)
            while self.table[place % TABLE_SIZE] != NULL:
                place += 1
            self.table[place % TABLE_SIZE] = <PyObject*>child

    cdef inline PyObject* child(self, Span name) noexcept:
        cdef size_t place = hash_name(name)
        cdef PyObject* found = self.table[place % TABLE_SIZE]
        while found != NULL and not equal((<Rule>found).name, name):
            place += 1
            found = self.table[place % TABLE_SIZE]
        return found


cdef enum TagKind:
    END_OF_TEXT
    OPENING
    CLOSING
    EMPTY


cdef TagKind next_tag(Span* rest, Span* name) noexcept:
    """Moves past the next tag, and past any text, comment or declaration before it."""
    cdef const byte* p
    cdef bint closing
    while True:
        p = find_byte(rest[0], b"<")
        if p == NULL or p + 1 == rest.end:
            return END_OF_TEXT
        rest.start = p = p + 1
        if p[0] == b"!" or p[0] == b"?":
            if not skip_past(rest, "-->" if starts_with(rest[0], "!--") else ">"):
                return END_OF_TEXT
            continue
        closing = p[0] == b"/"
        p += closing
        name.start = p
        p = skip_words_above(Span(p, rest.end), b">")
        while p < rest.end and (p[0] > b">" or is_name_punctuation(p[0])):
            p += 1
        name.end = p
        if name.start == name.end:
            continue
        p = find_byte(Span(p, rest.end), b">")
        if p == NULL:
            return END_OF_TEXT
        rest.start = p + 1
        return CLOSING if closing else EMPTY if p[-1] == b"/" else OPENING


cdef inline bint is_name_punctuation(byte c) noexcept:
    return is_digit(c) or c == b"-" or c == b"." or c == b":"


cdef inline bint names_tag(Span text, Span name) noexcept:
    """Whether `text` starts with `name` and a `>`."""
    cdef Py_ssize_t size = length(name)
    return length(text) > size and text.start[size] == b">" and memcmp(text.start, name.start, size) == 0


cdef bint take_content(Span* rest, Span name, bint nests, Span* content) noexcept:
    """Moves past the end tag of the element just opened. What lies between is never tokenised."""
    cdef Span after = rest[0]
    cdef Py_ssize_t depth = 0
    cdef const byte* p
    while True:
        p = find_byte(after, b"<")
        if p == NULL:
            return False
        after.start = p + 1
        if length(after) and after.start[0] == b"/" and names_tag(Span(p + 2, after.end), name):
            if depth == 0:
                content[0] = Span(rest.start, p)
                rest.start = p + length(name) + 3
                return True
            depth -= 1
        elif nests and names_tag(after, name):
            depth += 1


cdef class Scan:
    cdef Span rest
    cdef Py_ssize_t max_items, items
    cdef list lists  # (object, attribute, list) for each list that is to become a tuple

    cdef int fill(self, Rule parent, object target) except -1:
        """Reads children into `target`, up to the parent's end tag."""
        cdef Span name, content
        cdef TagKind tag
        cdef PyObject* rule
        while True:
            tag = next_tag(&self.rest, &name)
            if tag == END_OF_TEXT:
                raise cut_short(parent)
            if tag == CLOSING:
                if equal(name, parent.name):
                    return 0
                continue
            rule = parent.child(name)
            if rule != NULL:
                self.read(<Rule>rule, tag == EMPTY, target)
            elif tag == OPENING and not take_content(&self.rest, name, True, &content):
                raise cut_short(parent)

    cdef int read(self, Rule rule, bint empty, object target) except -1:
        cdef Span content = Span(self.rest.start, self.rest.start)
        if rule.kind == GROUP:
            if rule.attribute and getattr(target, rule.attribute) is None:
                setattr(target, rule.attribute, ())
            return 0 if empty else self.fill(rule, target)
        if rule.kind == RECORD or rule.kind == RAW or rule.max_count:
            self.items += 1
            if self.items > self.max_items:
                raise ScanError(f"it has more than {self.max_items:,} items")
        if rule.kind == RECORD:
            value = rule.make()
            if not empty:
                self.fill(rule, value)
        elif empty or self.take(rule, &content):
            value = convert(rule, content)
        else:
            raise cut_short(rule)
        if value is None:
            return 0
        if rule.max_count:
            return self.append(rule, target, value)
        setattr(target, rule.attribute, value)
        return 0

    cdef inline bint take(self, Rule rule, Span* content) noexcept:
        if rule.kind == STDERR and take_wrapped_stderr(&self.rest, content):
            return True
        return take_content(&self.rest, rule.name, False, content)

    cdef int append(self, Rule rule, object target, object value) except -1:
        values = getattr(target, rule.attribute)
        if type(values) is not list:
            values = []
            setattr(target, rule.attribute, values)
            self.lists.append((target, rule.attribute, values))
        if len(<list>values) == rule.max_count:
            raise ScanError(f"it has more than {rule.max_count:,} <{rule.tag.decode()}> elements")
        (<list>values).append(value)
        return 0


cdef object cut_short(Rule rule):
    return ScanError(f"it is cut short inside <{rule.tag.decode()}>")


cdef object convert(Rule rule, Span content):
    """The element's value, or None if it has none."""
    cdef double number
    if rule.kind == RAW:
        return rule.make(bytes_of(content))
    content = trim(content)
    if rule.kind == TEXT:
        return decode(head(content, rule.max_bytes))
    if rule.kind == ESCAPED_TEXT:
        return read_escaped(head(content, rule.max_bytes))
    if rule.kind == STDERR:
        return read_stderr(content, rule.max_bytes)
    if rule.kind == INT64:
        return read_int64(content)
    if rule.kind == FLAG and length(content) == 0:
        return True
    number = read_number(content)
    if isnan(number):
        return None
    if rule.kind == FLAG:
        return number != 0
    if rule.kind == INT32:
        return <int>min(max(number, <double>INT32_MIN), <double>INT32_MAX)
    return number


def scan(Rule root not None, bytes text not None, Py_ssize_t max_items):
    """The object that `root` makes of `text`, which must hold that element whole and no other before it."""
    cdef Span name
    cdef Scan state = Scan.__new__(Scan)
    state.rest, state.max_items, state.lists = span_of(text), max_items, []
    if next_tag(&state.rest, &name) != OPENING or not equal(name, root.name):
        raise ScanError(f"it does not start with <{root.tag.decode()}>")
    result = root.make()
    state.fill(root, result)
    for target, attribute, values in state.lists:
        setattr(target, attribute, tuple(<list>values))
    return result


def safe_text(bytes data not None):
    """`data` as text that PostgreSQL and JSON accept."""
    return decode(span_of(data))
