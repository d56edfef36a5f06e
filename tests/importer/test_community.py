import pytest

from musterd.accounts.consent import current_consent
from musterd.accounts.users import create_account
from musterd.community.site_files import SiteFiles, terms_version
from musterd.importer.community import plain_text, safe_html


async def test_terms_consents_teams_news_and_deletions_come_over(old, musterd, project, connection):
    old.write("terms_of_use.txt", "<p>Be kind.</p><p>Soyez aimé.</p>".encode("cp1252"))
    old.insert("consent_type", id=1, shortname="ENROLL")
    old.insert("consent", userid=1, consent_type_id=1, source="client")
    old.insert("consent", userid=2, consent_type_id=1, consent_flag=0, consent_not_required=1)
    old.cursor.execute(
        "UPDATE team SET userid = 1, joinable = 0, url = 'a.example', description = '<b>We</b>'"
    )
    old.cursor.execute("UPDATE user SET country = 'Peru', url = 'javascript://x' WHERE id = 1")
    old.insert("user_deleted", userid=70, public_cross_project_id="gone")
    for forum, title in (1, "News"), (2, "Cafe"):
        old.insert("forum", id=forum, title=title)
    for thread, more in (1, {}), (2, {"hidden": 1}), (3, {"forum": 2}):
        old.insert("thread", id=thread, title=f"Q &amp; A {thread}", **more)
        old.insert("post", id=thread, thread=thread, content="[b]Né[/b]")
    old.insert("post", id=9, thread=1, content="A comment")
    await musterd("news", "add", "We have moved", "Welcome")
    for _ in range(2):
        report = await musterd.json("import-boinc", old.folder)

    async def rows(query):
        return list(map(tuple, await connection.fetch(query)))

    terms = SiteFiles.load(project).terms
    assert terms == "Be kind.\nSoyez aimé."
    assert [(await current_consent(connection, n)).terms for n in (1, 2)] == [terms_version(terms), None]
    consents = await rows("SELECT not_required, source FROM terms_consent ORDER BY user_id")
    assert consents == [(False, "BOINC: client"), (True, "BOINC: web")]
    teams = await rows("SELECT founder_id, joinable, url, description FROM team")
    assert teams == [(1, False, "https://a.example", "We")]
    assert await rows("SELECT country, url FROM account WHERE id < 3 ORDER BY id") == [("Peru", ""), ("", "")]
    assert any(line.startswith("the url of user 1") for line in report["left"])
    news = await rows("SELECT title, html FROM news ORDER BY posted_at")
    assert news == [("Q & A 1", "<p><b>Né</b></p>"), ("We have moved", "<p>Welcome</p>\n")]
    assert await rows("SELECT kind, id, cpid FROM deletion") == [("user", 70, "gone")]
    assert (await create_account(connection, "new@example.org", now=0)).id > 70


@pytest.mark.parametrize(
    ("text", "plain", "markup"),
    [
        ("", "", ""),
        ("1 < 2 [sic]\r\nB<br />\nC", "1 < 2 [sic]\nB\nC", "1 &lt; 2 [sic]<br>B<br>C"),
        ("[URL=http://a.example]A[/url]", "A (http://a.example)", '<a href="http://a.example">A</a>'),
        ("[url=javascript:x]A[/url] <i onclick=x>B", "A B", "A <i>B</i>"),
        ("<script>x</script><!-- y --><img src=x onerror=y>&lt;b&gt;", "<b>", "&lt;b&gt;"),
    ],
)
def test_boinc_s_markup_is_reduced(text, plain, markup):
    assert (plain_text(text), safe_html(text)) == (plain, f"<p>{markup}</p>")
