"""The parts of a scheduler reply that are written for every request, task or input file."""

from libc.stdint cimport int64_t

from musterd_ext.text cimport Text, put, put_bytes

cdef enum:
    NO_LIMIT = -1
    NAME_LIMIT = 255
    ID_LIMIT = 63

MASTER_URL = b"\x00"


def identity(host, bytes email_hash not None, bytes external_cpid not None):
    """What a reply says of the host, its user and their team."""
    cdef Text out = Text.__new__(Text)
    account = host.account
    put(out, "<userid>")
    out.integer(account.id)
    put(out, "</userid>\n<user_name>")
    out.escaped(account.name, NAME_LIMIT)
    put(out, "</user_name>\n<user_total_credit>")
    out.decimal(account.total_credit)
    put(out, "</user_total_credit>\n<user_expavg_credit>")
    out.decimal(account.expavg_credit)
    put(out, "</user_expavg_credit>\n<user_create_time>")
    out.integer(int(account.created_at))
    put(out, "</user_create_time>\n<email_hash>")
    put_bytes(out, email_hash)
    put(out, "</email_hash>\n<cross_project_id>")
    out.escaped(account.cross_project_id, ID_LIMIT)
    put(out, "</cross_project_id>\n<external_cpid>")
    put_bytes(out, external_cpid)
    put(out, "</external_cpid>\n<teamid>")
    out.integer(account.team_id or 0)
    put(out, "</teamid>\n<team_name>")
    out.escaped(account.team_name or "", NAME_LIMIT)
    put(out, "</team_name>\n<host_total_credit>")
    out.decimal(host.total_credit)
    put(out, "</host_total_credit>\n<host_expavg_credit>")
    out.decimal(host.expavg_credit)
    put(out, "</host_expavg_credit>\n<host_create_time>")
    out.integer(int(host.created_at))
    put(out, "</host_create_time>\n<host_venue>")
    out.escaped(host.venue, NAME_LIMIT)
    put(out, "</host_venue>\n")
    return out.since(0)


def acks(names):
    cdef Text out = Text.__new__(Text)
    for name in names:
        put(out, "<result_ack>\n<name>")
        out.escaped(name, NAME_LIMIT)
        put(out, "</name>\n</result_ack>\n")
    return out.since(0)


cdef inline int _put_task_name(Text out, object job_name, int64_t replica) except -1:
    put_bytes(out, job_name)
    put(out, "_")
    return out.integer(replica)


def task_elements(task, bytes output_flags not None, certify):
    """Its workunit, outputs and result. `certify(upload name, size limit)` gives an output's certificate."""
    cdef Text out = Text.__new__(Text)
    cdef int64_t replica = task.replica, index = 0
    cdef Py_ssize_t start
    cdef list refs = []
    job = task.job
    name = job.name
    out.grow(1024)
    put_bytes(out, job.description)
    put_bytes(out, task.bounds)
    put(out, "</workunit>\n")
    for max_nbytes, info, ref in job.outputs:
        put(out, "<file_info>\n<name>")
        start = out.size
        _put_task_name(out, name, replica)  # the rest is as in upload_name
        put(out, "_")
        out.integer(job.id)
        put(out, "_")
        out.integer(index)
        upload = out.since(start)
        put(out, "</name>\n")
        put_bytes(out, info)
        put_bytes(out, output_flags)
        put(out, "<xml_signature>\n")
        put_bytes(out, certify(upload, max_nbytes))
        put(out, "\n</xml_signature>\n</file_info>\n")
        refs.append((upload, ref))
        index += 1
    put(out, "<result>\n<name>")
    _put_task_name(out, name, replica)
    put(out, "</name>\n<wu_name>")
    put_bytes(out, name)
    put(out, "</wu_name>\n<report_deadline>")
    put_bytes(out, b"%d" % task.deadline)
    put(out, "</report_deadline>\n")
    put_bytes(out, task.program.text.label)
    if task.report_immediately:
        put(out, "<report_immediately/>\n")
    for upload, ref in refs:
        put(out, "<file_ref>\n<file_name>")
        put_bytes(out, upload)
        put(out, "</file_name>\n")
        put_bytes(out, ref)
        put(out, "</file_ref>\n")
    put(out, "</result>\n")
    return out.since(0)


def file_infos(files):
    cdef Text out = Text.__new__(Text)
    for file in files:
        put(out, "<file_info>\n<name>")
        out.escaped(file.name, NO_LIMIT)
        put(out, "</name>\n<nbytes>")
        out.integer(file.nbytes)
        put(out, "</nbytes>\n")
        for url in file.urls:
            put(out, "<url>")
            out.escaped(url, NO_LIMIT)
            put(out, "</url>\n")
        if not file.urls:
            put(out, "<url>")
            put_bytes(out, MASTER_URL)
            put(out, "download/")
            out.escaped(file.name, NO_LIMIT)
            put(out, "</url>\n")
        if file.signature:
            put(out, "<file_signature>\n")
            put_bytes(out, file.signature.encode())
            put(out, "</file_signature>\n")
        put(out, "<md5_cksum>")
        out.escaped(file.md5, NAME_LIMIT)
        put(out, "</md5_cksum>\n")
        if file.executable:
            put(out, "<executable/>\n")
        if file.sticky:
            put(out, "<sticky/>\n")
        put(out, "</file_info>\n")
    return out.since(0)


def file_refs(files):
    cdef Text out = Text.__new__(Text)
    for file in files:
        put(out, "<file_ref>\n<file_name>")
        out.escaped(file.name, NAME_LIMIT)
        put(out, "</file_name>\n")
        if file.open_name:
            put(out, "<open_name>")
            out.escaped(file.open_name, NO_LIMIT)
            put(out, "</open_name>\n")
        if file.main_program:
            put(out, "<main_program/>\n")
        if file.copy:
            put(out, "<copy_file/>\n")
        put(out, "</file_ref>\n")
    return out.since(0)
