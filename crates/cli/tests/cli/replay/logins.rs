//! Tokens and ids that a target gives, and that later calls must use.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

/// Each login gives four credentials in four ways. Any other call must bring them in four places.
fn portal() -> Service {
    let logins = AtomicU64::new(0);
    let valid = Mutex::new(Vec::new());
    Service::start(move |seen| {
        if seen.path == "/login" {
            std::thread::sleep(Duration::from_millis(30));
            if seen.json()["password"]
                != format!("secret of {}", seen.json()["user"].as_str().unwrap())
            {
                return status(401);
            }
            let key = format!("{:08x}{}", rand::random::<u32>(), logins.fetch_add(1, SeqCst));
            valid.lock().unwrap().push(key.clone());
            let headers = [
                ("set-cookie", "theme=dark".to_owned()),
                ("set-cookie", format!("sid=c{key}; Path=/")),
                ("location", format!("/home?from={key}x&access_token=q%2B{key}")),
                ("content-type", "text/html".to_owned()),
            ];
            let page = format!(
                r#"<p>{}</p><input name="csrf" value="f{key}"> {{"token": "t{key}"}}"#,
                key.len()
            );
            return (axum::response::AppendHeaders(headers), page).into_response();
        }
        let is_valid = valid.lock().unwrap().iter().any(|key| {
            seen.path == format!("/files/t{key}?access_token=q%2B{key}")
                && seen.header("authorization") == format!("Bearer t{key}")
                && seen.header("cookie") == format!("theme=dark; sid=c{key}")
                && seen.json()["csrf"] == format!("f{key}")
        });
        status(if is_valid { 200 } else { 401 })
    })
}

fn login(number: u64, user: &str, first: u64) -> Json {
    let [cookie, query, form, token] = [0, 1, 2, 3].map(|it| placeholder(first + it));
    let headers = json!([
        ["set-cookie", format!("theme={}", placeholder(1))],
        ["set-cookie", format!("sid={cookie}; Path=/; Secure")],
        ["location", format!("/home?from=old&access_token={query}")],
        ["content-type", "text/html"],
    ]);
    let page =
        format!(r#"<p>Welcome</p><input name="csrf" value="{form}"> {{"token": "{token}"}}"#);
    // Both users had the same password.
    let request = with_json(json!({"user": user, "password": placeholder(2)}));
    recorded(number, user, "/login", request, json!({"headers": headers, "body": page}))
}

fn visit(number: u64, first: u64) -> Json {
    let [cookie, query, form, token] = [0, 1, 2, 3].map(|it| placeholder(first + it));
    let cookies = format!("theme={}; sid={cookie}", placeholder(1));
    let headers = json!([["authorization", format!("Bearer {token}")], ["cookie", cookies]]);
    let request = json!({"headers": headers, "body": json!({"csrf": form}).to_string()});
    recorded(
        number,
        &format!("F{number}"),
        &format!("/files/{token}?access_token={query}"),
        request,
        json!({}),
    )
}

fn visits() -> Folder {
    let logins = [login(0, "ada", 10), login(1, "bo@shop.test", 20)];
    store_of(
        logins
            .into_iter()
            .chain((2..22).map(|number| visit(3_600_000 + number, 10 + number % 2 * 10))),
    )
}

const PASSWORDS: [(&str, &str); 2] = [("ADA", "secret of ada"), ("BO", "secret of bo@shop.test")];
const SECRETS: &str = "--secret password=env:ADA --secret password@bo@shop.test=env:BO";

#[test]
fn calls_wait_for_their_login_and_use_what_it_was_given() {
    let folder = visits();
    let target = portal();
    let replay = format!("replay --to {} --concurrency 16 {SECRETS}", target.url);
    let (code, said) = outcome_with(&folder, &PASSWORDS, &replay);
    assert!(code == 0 && said.contains("22 delivered"), "{said}");
    let token = target.seen()[21].header("authorization").replace("Bearer ", "");
    assert!(!folder.holds(&token) && !folder.holds("secret of"));

    // The login lies an hour before the call, and is not waited for.
    let (code, said) =
        outcome_with(&folder, &PASSWORDS, &format!("{replay} --entity orders/F3600003 --speed 1x"));
    assert!(
        code == 0 && said.contains("1 login is added") && said.contains("2 delivered"),
        "{said}"
    );
    assert_eq!(target.seen()[22].json()["user"], "bo@shop.test");
    assert!(
        folder
            .run("replay --entity orders/F3600003 --without-logins --dry-run")
            .contains("1 event")
    );
    let (code, said) =
        outcome_with(&folder, &PASSWORDS, &format!("{replay} --secret password@cy=env:BO"));
    assert!(code == 1 && said.contains("'cy'"), "{said}");
}

#[test]
fn tokens_and_failed_logins_are_remembered_when_a_run_is_resumed() {
    let folder = visits();
    let target = portal();
    let start = format!("replay --name r --paused --to {} --secret password=env:ADA", target.url);
    let mut child = folder.command(&start).envs(PASSWORDS).spawn().unwrap();
    let state = || folder.sql("SELECT state, delivered + failed FROM system.runs", "").concat();
    wait_until(|| state() == "paused,0");
    folder.run("run r step 2");
    wait_until(|| state() == "paused,2");
    child.kill().unwrap();
    child.wait().unwrap();
    let (code, said) = outcome_with(&folder, &PASSWORDS, "replay --resume r");
    assert!(code == 3 && said.contains("11 delivered + 1 failed + 10 skipped"), "{said}");
    assert!(!folder.holds(&target.seen()[2].header("authorization").replace("Bearer ", "")));
}

#[test]
fn order_one_and_customer_one_are_never_mixed_up() {
    let created =
        |path: &str| json!({"headers": [["location", format!("https://shop.test{path}")]]});
    let uses = json!({"order_id": 1, "customer": {"id": 1}, "count": 1, "buyer_id": 1, "productId": 1, "parentOrderId": 1, "link": "/api/orders/1?customer_id=1", "order_ids": "1,2"});
    let headers = json!([["x-order-id", "1"], ["cookie", "customer_id=1; page=1"]]);
    let folder = store_of([
        recorded(0, "a", "/api/customers", json!({}), with_json(json!({"id": 1}))),
        recorded(1, "b", "/api/customers/1/orders", json!({}), created("/api/orders/1")),
        recorded(
            2,
            "c",
            "/api/orders/1/pay?customer_id=1",
            json!({"headers": headers, "body": uses.to_string()}),
            json!({}),
        ),
    ]);
    let target = Service::start(|seen| match seen.path.as_str() {
        "/api/customers" => axum::Json(json!({"id": 70})).into_response(),
        _ => [("location", "/api/orders/800")].into_response(),
    });
    let replay = format!(
        "replay --to {} --capture id --capture header:location --concurrency 4",
        target.url
    );
    let (code, said) = outcome_with(&folder, &[], &replay);
    assert!(code == 0 && said.contains("--id-kind buyer="), "{said}");
    folder.run(&format!("{replay} --id-kind buyer_id=customer"));
    let seen = target.seen();
    assert_eq!(
        [&seen[1].path, &seen[2].path],
        ["/api/customers/70/orders", "/api/orders/800/pay?customer_id=70"]
    );
    assert_eq!(
        [seen[2].header("x-order-id"), seen[2].header("cookie")],
        ["800", "customer_id=70; page=1"]
    );
    let expected = |buyer: u8| json!({"order_id": 800, "customer": {"id": 70}, "count": 1, "buyer_id": buyer, "productId": 1, "parentOrderId": 800, "link": "/api/orders/800?customer_id=70", "order_ids": "800,2"});
    assert_eq!([seen[2].json(), seen[5].json()], [expected(1), expected(70)]);
}
