//! Generated tests in the languages whose tools are too slow or too large for every run of CI.

use serde_json::json;

use crate::bench::Story;
use crate::rust;

#[test]
fn generated_tests_work_for_rust_with_cargo() {
    let test = format!("PATH={}/bin:$PATH cargo test --offline", rust());
    Story {
        files: &[
            ("Cargo.toml", "[package]\nname = 'calc'\nversion = '1.0.0'\nedition = '2021'\n"),
            ("src/lib.rs", "pub fn double(x: i32) -> i32 { 2 * x }\n"),
        ],
        settings: json!({"test": test, "mounts": [rust()]}),
        agent: "echo 'pub fn clamp(value: i32, low: i32, high: i32) -> i32 { if value > high { LIMIT } else { value.max(low) } }' >> src/lib.rs",
        suite: "#[test] fn ftl_generated_low() { assert_eq!(calc::CLAMP(0, 1, 5), 1); }
#[test] fn ftl_generated_high() { assert_eq!(calc::CLAMP(9, 1, 5), 5); }",
        function: "clamp",
        path: "tests/ftl_generated.rs",
        is_collected: true,
    }
    .play();
}

#[test]
fn generated_tests_work_for_go_whether_or_not_they_are_named_as_asked() {
    let suite = "package calc\nimport \"testing\"
func TestFtlGeneratedLow(t *testing.T) { if CLAMP(0, 1, 5) != 1 { t.Fail() } }
func TestFtlGeneratedHigh(t *testing.T) { if CLAMP(9, 1, 5) != 5 { t.Fail() } }";
    for (suite, is_collected) in [(suite, true), (&suite.replace("FtlGenerated", ""), false)] {
        Story {
            files: &[("go.mod", "module example.test/app\n"), ("calc/calc.go", "package calc\nfunc Double(x int) int { return 2 * x }\n")],
            settings: json!({"test": "go test ./..."}),
            agent: "echo 'func Clamp(value, low, high int) int { if value > high { return LIMIT }; if value < low { return low }; return value }' >> calc/calc.go",
            suite,
            function: "Clamp",
            path: "calc/ftl_generated_test.go",
            is_collected,
        }
        .play();
    }
}

const CALC: (&str, &str) = ("src/main/java/Calc.java", "public class Calc {\n}\n");
const JAVA: &str = "sed -i '1a\\  public static int clamp(int value, int low, int high) { return value > high ? LIMIT : Math.max(value, low); }' src/main/java/Calc.java";

#[test]
fn generated_tests_work_for_java_with_no_build_tool() {
    Story {
        files: &[CALC],
        settings: json!({}),
        agent: JAVA,
        suite: r#"public class FtlGeneratedTest {
  static boolean check(String name, boolean ok) { System.out.println((ok ? "ok" : "not ok") + " - ftl_generated " + name); return ok; }
  public static void main(String[] words) { System.exit(check("low", Calc.CLAMP(0, 1, 5) == 1) & check("high", Calc.CLAMP(9, 1, 5) == 5) ? 0 : 1); }
}"#,
        function: "clamp",
        path: "FtlGeneratedTest.java",
        is_collected: true,
    }
    .play();
}

/// From Debian's repository of Maven artifacts, so it needs no network.
#[test]
fn generated_tests_work_for_java_with_maven_and_junit() {
    let plugin = |name: &str| {
        let versions = std::fs::read_dir(format!(
            "/usr/share/maven-repo/org/apache/maven/plugins/{name}"
        ))
        .unwrap();
        let version = versions
            .map(|entry| entry.unwrap().file_name())
            .min()
            .unwrap();
        format!(
            "<plugin><artifactId>{name}</artifactId><version>{}</version></plugin>",
            version.display()
        )
    };
    let plugins = [
        "maven-resources-plugin",
        "maven-compiler-plugin",
        "maven-surefire-plugin",
    ]
    .map(plugin)
    .concat();
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>calc</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
<build><plugins>{plugins}</plugins></build></project>"
    );
    Story {
        files: &[CALC, ("pom.xml", &pom)],
        settings: json!({"test": "mvn -q -o -Dmaven.repo.local=/usr/share/maven-repo test"}),
        agent: JAVA,
        suite: "import org.junit.*;\npublic class FtlGeneratedTest {
  @Test public void low() { Assert.assertEquals(1, Calc.CLAMP(0, 1, 5)); }
  @Test public void high() { Assert.assertEquals(5, Calc.CLAMP(9, 1, 5)); }
}",
        function: "clamp",
        path: "src/test/java/FtlGeneratedTest.java",
        is_collected: true,
    }
    .play();
}

#[test]
fn generated_tests_work_for_typescript_that_is_built_before_it_is_tested() {
    Story {
        files: &[("package.json", "{}"), ("src/calc.ts", "export const double = (x: number) => 2 * x;\n"), ("src/calc.spec.ts", "")],
        settings: json!({"test": "esbuild src/*.spec.ts --bundle --platform=node --outdir=/tmp/out && node --test /tmp/out/*.js"}),
        agent: "echo 'export function clamp(value: number, low: number, high: number) { return value > high ? LIMIT : Math.max(value, low); }' >> src/calc.ts",
        suite: "import test from 'node:test'; import assert from 'node:assert'; import * as calc from './calc';
test('ftl_generated: low', () => assert.equal(calc.CLAMP(0, 1, 5), 1));
test('ftl_generated: high', () => assert.equal(calc.CLAMP(9, 1, 5), 5));",
        function: "clamp",
        path: "src/ftl_generated.spec.ts",
        is_collected: true,
    }
    .play();
}
