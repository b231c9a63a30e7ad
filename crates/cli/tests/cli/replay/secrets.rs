//! Credentials are stored as placeholders, masked values show nowhere, and a redirect is checked.

use super::*;

const TOKEN: &str = "hush4f2a9c71d0";
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

fn login_service() -> Service {
    Service::start(|seen| {
        let cookie = [("set-cookie", "sid=hush-cookie-1; Path=/")];
        (
            cookie,
            if seen.path == "/login" {
                json!({"access_token": TOKEN}).to_string()
            } else {
                String::new()
            },
        )
    })
}

fn placeholders(text: &str) -> Vec<&str> {
    text.match_indices("reprise-secret-").map(|(start, _)| &text[start..start + 31]).collect()
}

#[test]
fn no_credential_is_stored_by_default() {
    let folder = Folder::new();
    let service = login_service();
    let recorder = Recorder::start(&folder, &service, "");
    let bearer = format!("Bearer {TOKEN}");
    let multipart =
        "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\nhush\r\n--b--\r\n";
    let calls = [
        (
            "/login".to_owned(),
            ("x-note", "kept-1"),
            r#"{"user": "ada", "Password": "hush\"pw", "echo": "is hush\"pw"}"#.to_owned(),
        ),
        (
            format!("/carts/{TOKEN}?api_key=hush&page_token=kept-2"),
            ("authorization", &*bearer),
            String::new(),
        ),
        ("/a".to_owned(), ("cookie", "sid=hush-cookie-1; b=hush"), format!("<p>{TOKEN}</p>")),
        ("/a".to_owned(), FORM, "user%5Bpassword%5D=hush&n=kept-3".to_owned()),
        ("/a".to_owned(), ("x-auth-token", "hush"), multipart.to_owned()),
        (
            "/a".to_owned(),
            ("referer", "http://a/#access_token=hush"),
            "<a><client_secret>hush</client_secret></a>".to_owned(),
        ),
        (
            "/a".to_owned(),
            ("x-note", "eyJhbGciOiJhush.eyJhush.hush"),
            r#"{"db": "pg://ada:hush-hush@db/a", "secret": "hush"#.to_owned(),
        ),
    ];
    for (path, header, body) in &calls {
        call(&format!("{}{path}", recorder.url), &[*header], body.clone(), None);
        assert_eq!(service.seen().last().unwrap().body, body.as_bytes());
    }
    assert_eq!(recorder.stop().0, 0);
    let stored = folder.run("replay");
    assert!(
        !folder.holds("hush") && !stored.contains("hush") && !stored.contains("omitted"),
        "{stored}"
    );
    assert!(
        ["kept-1", "kept-2", "kept-3", "; Path=/"].iter().all(|it| stored.contains(it)),
        "{stored}"
    );
    let of_token = placeholders(&stored[stored.find("access_token").unwrap()..])[0];
    assert_eq!(stored.matches(of_token).count(), 4);
}

#[test]
fn a_column_of_passwords_is_hidden_in_any_table_and_given_back() {
    let folder = Folder::new();
    let service = login_service();
    let recorder = Recorder::start(&folder, &service, "");
    let tables = [
        "user,password,note\nada,hush1,kept\n\nbo,hush2,\n",
        "\u{feff}\"Note\";\"API Key\"\r\n\"a;\"\"b\"\"\nc\";\"hush3\"\r\n",
        "Users of the shop\n\nPassword\tuser\nhush4\tada",
        "--b\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\nn|pin\n5|hush5\r\n--b\r\n\r\nkept|too\r\n--b--",
    ];
    for table in tables {
        call(&recorder.url, &[("content-type", "text/csv")], table, None);
    }
    recorder.stop();
    assert!(!folder.holds("hush") && !folder.run("replay").contains("hush"));

    let target = login_service();
    let secrets = "--secret password=env:WORD --secret api_key=env:WORD --secret pin=env:WORD";
    let mut replay =
        folder.command(&format!("replay --to {} --concurrency 1 {secrets}", target.url));
    assert!(replay.env("WORD", "new").output().unwrap().status.success());
    let renewed =
        |table| (1..=5).fold(table, |it: String, n| it.replace(&format!("hush{n}"), "new"));
    let sent: Vec<String> =
        target.seen().into_iter().map(|it| String::from_utf8(it.body).unwrap()).collect();
    assert_eq!(sent, tables.map(String::from).map(renewed));
}

#[test]
fn the_texts_of_a_grpc_login_are_hidden_and_given_back() {
    let folder = Folder::new();
    let service = Service::start(|seen| {
        let token = [&[0, 0, 0, 0, 16, 0x0a, 14], TOKEN.as_bytes()].concat();
        (
            [("content-type", "application/grpc")],
            if seen.path.ends_with("In") { token } else { vec![] },
        )
    });
    let recorder = Recorder::start(&folder, &service, "--keep-field 1");
    let message = |password: &str| {
        [b"\0\0\0\0\x0d\x0a\x03ada\x12\x04", password.as_bytes(), b"\x18\x07"].concat()
    };
    let grpc = [("content-type", "application/grpc")];
    call(&format!("{}/shop.Users/SignIn", recorder.url), &grpc, message("9753"), None);
    call(&format!("{}/shop.Users/Rename", recorder.url), &grpc, message("kept"), None);
    recorder.stop();

    let target = login_service();
    let sent = |flags: &str| {
        let mut replay =
            folder.command(&format!("replay --to {} --concurrency 1 {flags}", target.url));
        replay.env("WORD", "1234").output().unwrap();
        let seen = target.seen();
        seen[seen.len() - 2..].iter().map(|it| it.body.clone()).collect::<Vec<_>>()
    };
    assert!(String::from_utf8_lossy(&sent("")[0]).contains("reprise-secret-"));
    assert_eq!(sent("--secret 2=env:WORD"), [message("1234"), message("kept")]);
}

#[test]
fn a_restored_store_gives_the_same_placeholders_and_another_store_gives_others() {
    let folder = Folder::new();
    let service = login_service();
    let record = |store: &str| {
        let recorder = Recorder::start(&folder, &service, &format!("--store {store}"));
        call(&format!("{}/a?password=hush", recorder.url), &[], "", None);
        recorder.stop();
        let last =
            folder.run(&format!("replay --store {store}")).lines().last().unwrap().to_owned();
        placeholders(&last)[0].to_owned()
    };
    let first = record("one");
    folder.run("backup copy --store one");
    folder.run("restore copy --store two");
    assert_eq!(record("two"), first);
    assert_ne!(record("three"), first);
}

#[test]
fn a_replay_gives_values_back_and_keeps_none() {
    let folder = Folder::new();
    let service = login_service();
    let recorder = Recorder::start(&folder, &service, "");
    let headers =
        [("authorization", "Bearer hush"), ("cookie", "a=hush1; b=hush2"), ("x-api-key", "hush3")];
    call(
        &format!("{}/a?password=hush4", recorder.url),
        &headers,
        r#"{"password":"hush4","pin":1234}"#,
        None,
    );
    recorder.stop();
    let target = Service::start(|seen| String::from_utf8(seen.body.clone()).unwrap());
    let replay = |flags: &str| {
        let mut command = folder.command(&format!("replay --to {} {flags}", target.url));
        let output =
            command.envs([("WORD", "se\"same"), ("PIN", "9"), ("TOKEN", "t0")]).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let (code, message) = replay("--secret pasword=env:WORD");
    assert!(code == 1 && message.contains("password") && target.seen().is_empty(), "{message}");

    let (code, message) = replay(
        "--secret password=env:WORD --secret pin=env:PIN --secret authorization=env:TOKEN --secret b=env:TOKEN",
    );
    assert!(code == 0 && message.contains("'a', 'x-api-key'"), "{message}");
    let [seen] = &target.seen()[..] else { panic!() };
    assert_eq!(
        (seen.path.as_str(), seen.json()),
        ("/a?password=se%22same", json!({"password": "se\"same", "pin": 9}))
    );
    assert_eq!(
        ["authorization", "cookie", "x-api-key"].map(|name| seen.header(name)),
        ["Bearer t0", "b=t0", ""]
    );
    assert!(!folder.holds("same"));
}

#[test]
fn an_archive_hides_a_token_also_in_the_answer_that_gave_it() {
    let entry = |headers: Json, text: &str| {
        json!({
            "startedDateTime": "2024-03-15T10:00:00Z",
            "request": {"method": "POST", "url": "https://shop.test/", "headers": headers, "postData": {"mimeType": FORM.1, "params": [{"name": "password", "value": {"a": "hush"}}]}},
            "response": {"status": 200, "headers": [], "content": {"mimeType": "text/plain; charset=ISO-8859-1", "text": text}},
        })
    };
    let entries = [
        entry(json!([]), &format!("café {TOKEN}")),
        entry(json!([{"name": "Authorization", "value": format!("Bearer {TOKEN}")}]), ""),
    ];
    let folder = Folder::new();
    folder.write("a.har", &json!({"log": {"entries": entries}}).to_string());
    folder.run("import a.har");
    assert!(folder.run("import a.har").contains("0 new events"));
    let stored = folder.run("replay");
    assert!(
        !stored.contains("hush")
            && stored.contains("café reprise-secret-")
            && stored.contains("charset=utf-8"),
        "{stored}"
    );
}

#[test]
fn a_mask_that_matches_nothing_sends_nothing() {
    let folder = store_of([event(1, "O1", 0, json!({"email": "ada@example.org"}))]);
    let target = Service::start(|_| ());
    let message = folder.fail(&format!("replay --mask emial --to {}", target.url), 1);
    assert!(
        message.contains("emial") && message.contains("email") && target.seen().is_empty(),
        "{message}"
    );
}

#[test]
fn a_masked_value_is_replaced_wherever_it_occurs() {
    let address = "ada@example.org";
    let payload = json!({
        "email": address, "note": format!("Write to {address}."), "link": "/?to=ada%40example.org",
        "seen": {address: 1}, "age": 30, "quantity": 30,
    });
    let mut events =
        [event(1, address, 0, json!({})), event(format!("{address}-2"), address, 1, payload)];
    events[1]["tags"] = json!({"actor": address});
    let sent = store_of(events).run("replay --mask email --mask age");
    let events: Vec<Json> = sent.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!sent.contains("example.org"), "{sent}");
    assert_eq!(events[0]["entity_id"], events[1]["payload"]["email"]);
    assert_eq!(
        (&events[1]["entity_id"], &events[1]["payload"]["quantity"]),
        (&events[0]["entity_id"], &json!(30))
    );
}

#[test]
fn a_redirect_is_delivered_only_as_it_was_recorded() {
    let redirect = |status: u16, to: &'static str, id: &'static str| {
        Service::start(move |_| {
            (
                StatusCode::from_u16(status).unwrap(),
                [("location", to)],
                json!({"id": id}).to_string(),
            )
        })
    };
    let mut recorded = event(
        1,
        "O1",
        0,
        json!({
            "method": "POST", "path": "/orders", "http_status": 303,
            "response": {"headers": [["location", "https://shop.test/orders/A?x=1"]], "body": "{\"id\":\"A\"}"},
        }),
    );
    recorded["tags"] = json!({"replay.call": "http"});
    let folder = store_of([recorded]);
    for (target, delivered) in [
        (redirect(303, "/orders/A?x=2", "A"), 1),
        (redirect(303, "/orders/B", "B"), 1),
        (redirect(303, "/login", "A"), 0),
        (redirect(302, "/orders/A", "A"), 0),
    ] {
        let (_, report, _) = outcome(&folder, &format!("replay --capture id --to {}", target.url));
        assert_eq!(report["delivered"], delivered);
    }
}
