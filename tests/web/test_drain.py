def test_a_drain_shows_in_the_api_the_metrics_and_the_pages(site, web, read_only):
    read_only.post("/api/drain", 403)
    web.post("/api/drain", 400, duration="soon")
    cookie, root, csrf = web.log_in()
    try:
        assert web.post("/api/drain", duration="1h") == {"changed": True}
        assert web.get("/api/status")["daemon"]["drain"]["until"]
        assert "\nschedd_drained 1" in web.get("/metrics")
        for page in ("/", "/jobs/backup"):
            assert "This host is drained" in web.send("GET", root + page, Cookie=cookie).text
        assert web.form(f"{root}/undrain", {"csrf": csrf}, Cookie=cookie).status == 303
        assert web.post("/api/undrain") == {"changed": False}
    finally:
        site.ask("undrain")  # other tests share the daemon
    assert "\nschedd_drained 0" in web.get("/metrics")


def test_there_is_no_countdown_to_a_slot_within_the_drain(site, web, add_job):
    add_job("soon", command="true", schedule="* * * * *")
    add_job("distant", command="true", schedule="@yearly", start_at="2099-01-01")
    try:
        web.post("/api/drain", duration="1h")
        assert "not while drained" in web.get("/jobs/soon")
        assert "not while drained" not in web.get("/jobs/distant")
    finally:
        site.ask("undrain")
        for name in ("soon", "distant"):
            (site.instance.jobs / f"{name}.toml").unlink()
        site.ask("reload")
