//! XML and multipart bodies.

use super::*;

const XML: &str = r#"<?xml version="1.0"?>
<s:Envelope xmlns:s="urn:s"><s:Body><pay email="a&amp;b@mail.test" cents='500'>
  <note><![CDATA[for a&b@mail.test]]></note><line>1</line><line>2</line>
</pay></s:Body></s:Envelope>"#;

fn multipart(boundary: &str, email: &str, file: &str) -> Vec<u8> {
    let head =
        |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
    let text = format!("{}{email}\r\n{}", head(r#""email""#), head(r#""scan"; filename="a.png""#));
    [text.as_bytes(), b"\x89\0", file.as_bytes(), format!("\r\n--{boundary}--\r\n").as_bytes()]
        .concat()
}

#[test]
fn a_mask_reaches_into_them_and_leaves_all_else() {
    let folder = Folder::new();
    let target = Service::start(|_| ());
    let recorder = Recorder::start(&folder, &target, "");
    call(&recorder.url, &[("content-type", "text/xml")], XML, None);
    call(
        &recorder.url,
        &[("content-type", "multipart/form-data; boundary=\"x y\"")],
        multipart("x y", "bo@mail.test", "PNG"),
        None,
    );
    recorder.stop();
    folder.run(&format!("replay --mask email --to {}", target.url));
    let seen = target.seen();
    let stand_in = |body: &[u8]| {
        let text = String::from_utf8_lossy(body).into_owned();
        let end = text.find("@example.com").unwrap() + "@example.com".len();
        text[end - 28..end].to_owned()
    };
    let new = stand_in(&seen[2].body);
    let expected = XML
        .replace("a&amp;b@mail.test", &new)
        .replace("<![CDATA[for a&b@mail.test]]>", &format!("for {new}"));
    assert_eq!(String::from_utf8_lossy(&seen[2].body), expected);
    assert_eq!(seen[3].body, multipart("x y", &stand_in(&seen[3].body), "PNG"));
}

#[test]
fn a_diff_goes_by_their_fields_and_not_by_their_spelling() {
    let folder = numbered(2, 2);
    let run = |name: &str, xml: &'static str, boundary: &'static str, file: &'static str| {
        let target = Service::start(move |seen| match seen.json()["payload"]["n"].as_u64() {
            Some(0) => ([("content-type", "application/xml".to_owned())], xml.as_bytes().to_vec()),
            _ => (
                [("content-type", format!("multipart/mixed; boundary={boundary}"))],
                multipart(boundary, "a", file),
            ),
        });
        folder.run(&format!("replay --name {name} --to {}", target.url));
    };
    run("old", r#"<a xmlns="urn:a" n="1"><at>1</at><b>x&lt;</b><b/></a>"#, "one", "PNG");
    run(
        "same",
        "<p:a n='1' xmlns:p='urn:a'>\n <p:b>x&#60;</p:b> <p:b></p:b> <p:at>2</p:at>\n</p:a>",
        "two",
        "PNG",
    );
    run("other", r#"<a n="2"><at>3</at><b/><b>x&lt;</b></a>"#, "three", "GIF");
    folder.run("diff old same --ignore at");
    let (code, diff, _) = outcome(&folder, "diff old other --ignore '$.a.at'");
    let mut fields: Vec<_> =
        diff["fields"].as_array().unwrap().iter().map(|it| it["field"].as_str().unwrap()).collect();
    fields.sort();
    assert_eq!(
        (code, fields),
        (3, vec!["answer $.a.b[*]", "answer $.a.n", "answer $.scan.content"])
    );
}
