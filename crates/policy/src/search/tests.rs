use proptest::prelude::*;
use toolshed_testing::{for_all, test};

use super::*;

fn described<'a>(name: &'a str, description: &'a str) -> Document<'a> {
    Document { name, title: "", description, tags: &[], parameters: &[] }
}

fn index<'a>(documents: impl IntoIterator<Item = Document<'a>>) -> Index {
    let mut index = Index::default();
    documents.into_iter().for_each(|document| index.add(&document));
    index
}

fn search_all(index: &Index, query: &str, limit: usize) -> Vec<u32> {
    index.search(query, &Vec::from_iter(0..index.lengths.len() as u32), limit)
}

#[test]
fn every_field_style_and_language_is_found() {
    let tags = ["billing".to_owned()];
    let cases = [
        (described("getHTTPStatus", ""), "http"),
        (described("jira.create-issue", ""), "creating issues"),
        (described("dailyweatherreport", ""), "weather"),
        (described("t1", "Opens GitHub"), "github"),
        (described("t2", "A calculator"), "calc"),
        (Document { title: "Payroll", ..described("t3", "") }, "payroll"),
        (Document { tags: &tags, ..described("t4", "") }, "bills"),
        (Document { parameters: &["zipCode"], ..described("t5", "") }, "zip"),
        (described("t6", "Un été"), "ETE"),
        (described("t7", "Cafe\u{301}"), "café"),
        (described("t8", "Straße"), "strasse"),
        (described("t9", "Прогноз погоды"), "ПОГОДА"),
        (described("t10", "查询PDF城市天气预报"), "天气怎么样"),
        (described("t11", "ファイルをダウンロードする"), "タ\u{3099}ウン"),
        (described("t12", "날씨를 조회합니다"), "날씨"),
        (described("t13", "ＳＱＬ"), "sql"),
        (described("t14", "Says who I am"), "who am I?"),
    ];
    let (documents, queries): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let index = index(documents);
    for (number, query) in (0..).zip(queries) {
        assert_eq!(search_all(&index, query, 1), [number], "{query}");
    }
    for query in ["", " ?! ", "xylophone", "a xylophone"] {
        assert!(search_all(&index, query, 5).is_empty(), "{query}");
    }
}

#[test]
fn a_name_ranks_its_tool_first() {
    let index = index([
        described("get_users", "Get user, get user, get user"),
        described("getUser", ""),
        described("get_user", &"Many other words. ".repeat(500)),
    ]);
    assert_eq!(search_all(&index, " get_user ", 5), [2, 1, 0]);
    assert_eq!(search_all(&index, "getUser", 5), [1, 2, 0]);
}

#[test]
fn ties_go_by_number_up_to_the_limit() {
    let index = index(["x", "y", "z"].map(|name| described(name, "mail")));
    assert_eq!(search_all(&index, "mail", 2), [0, 1]);
    assert!(search_all(&index, "mail", 0).is_empty());
}

#[test]
fn hidden_documents_change_nothing() {
    let text = || "((mail|mailbox|send|sending|file|the|天气|погода)[ _]?){0,6}";
    let documents = prop::collection::vec((text(), text(), any::<bool>()), 0..24);
    for_all((documents, text(), 0..12_usize), |(documents, query, limit)| {
        let all = || documents.iter().map(|(name, about, shown)| (described(name, about), *shown));
        let visible: Vec<u32> = (0..).zip(all()).filter(|(_, it)| it.1).map(|it| it.0).collect();
        let alone = index(all().filter(|it| it.1).map(|it| it.0));
        let expected: Vec<u32> =
            search_all(&alone, &query, limit).iter().map(|at| visible[*at as usize]).collect();
        assert_eq!(index(all().map(|it| it.0)).search(&query, &visible, limit), expected);
    });
}
