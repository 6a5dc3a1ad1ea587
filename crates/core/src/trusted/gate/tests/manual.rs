use super::*;
use crate::trusted::gate::rules::{Rule, rules};

#[test]
fn the_manual_lists_exactly_the_rules() {
    let row = |rule: &Rule| {
        format!(
            "| `{}` | {} | {} |",
            rule.id,
            format!("{:?}", rule.level).to_lowercase(),
            rule.reason
        )
    };
    let page = include_str!("../../../../../../docs/gate.md");
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("Rules\n"))
        .unwrap();
    let listed: Vec<_> = section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .collect();
    assert_eq!(listed, rules().iter().map(row).collect::<Vec<_>>());
}

#[test]
fn the_rule_data_is_sound() {
    let rules = Rules::built_in().unwrap();
    rules.manifests.assert_sound(rules);
    let all = &rules.all;
    for rule in all {
        assert_eq!(all.iter().filter(|other| other.id == rule.id).count(), 1);
        assert_eq!(reason(&rule.id), Some(rule.reason.as_str()));
        let mut regexes = rule.pattern.iter().chain(&rule.unless);
        assert!(regexes.all(|regex| regex.get().is_some()), "{}", rule.id);
        assert_eq!(
            rule.pattern.is_some(),
            rule.non_ascii || !rule.keywords.is_empty(),
            "{}",
            rule.id
        );
    }
}

#[test]
fn each_id_that_code_names_is_in_the_rule_data() {
    let made_elsewhere = [
        RuleId::GUARDRAIL,
        RuleId::GUARDRAIL_ERROR,
        RuleId::UNRESOLVED_CONFLICT,
        RuleId::APPROVAL_MISSING,
        RuleId::APPROVAL_MISMATCH,
        RuleId::APPROVAL_UNSIGNED,
        RuleId::UNKNOWN,
    ];
    for (_, id) in RuleId::CONSTANTS {
        assert_eq!(reason(id).is_none(), made_elsewhere.contains(id), "{id}");
    }
    let stand_in = Rules::built_in().unwrap().get(&"no-such-rule".into());
    assert_eq!(stand_in.id, RuleId::UNKNOWN);
}

#[test]
fn only_caches_and_ignored_files_are_routine() {
    let ids = rules().iter().map(|rule| &rule.id);
    let routine = ids.filter(|id| id.is_routine_cache()).map(RuleId::as_str);
    assert_eq!(
        Vec::from_iter(routine),
        [
            "ignored",
            "bytecode",
            "virtual-env",
            "dependency-folder",
            "tool-cache"
        ]
    );
}
