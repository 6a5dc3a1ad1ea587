//! Each language's usual HTTP clients, and the providers' own SDKs.

use serde_json::json;

use crate::support::{made_up, rows};
use crate::{python, start};

fn assert_works(runner: &str, file: &str, program: &str) {
    let web = start();
    web.world.write(file, program);
    web.assert_works(&format!("{runner} {file}"));
}

#[test]
fn python_requests_and_httpx_work_through_the_proxy() {
    for library in ["requests", "httpx"] {
        let program = format!(
            "import os, sys, {library}
print({library}.get(sys.argv[1], headers={{'Authorization': 'Bearer ' + os.environ['API_KEY']}}).text)"
        );
        assert_works(&python(), "get.py", &program);
    }
}

#[test]
fn node_fetch_works_through_the_proxy() {
    let program = "const headers = { authorization: `Bearer ${process.env.API_KEY}` };
console.log(await (await fetch(process.argv[2], { headers })).text());";
    assert_works("node", "get.mjs", program);
}

#[test]
fn node_with_an_http_agent_of_its_own_works_through_the_proxy() {
    let program = "const https = require('https'), agent = new https.Agent({ keepAlive: true });
const headers = { authorization: `Bearer ${process.env.API_KEY}` };
https.get(process.argv[2], { agent, headers }, (reply) => reply.pipe(process.stdout));";
    assert_works("node", "get.cjs", program);
}

#[test]
fn java_works_through_the_proxy() {
    let program = r#"import java.net.URI; import java.net.http.*;
class Get { public static void main(String[] words) throws Exception {
  var request = HttpRequest.newBuilder(URI.create(words[0])).header("Authorization", "Bearer " + System.getenv("API_KEY"));
  System.out.println(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
} }"#;
    assert_works("java", "Get.java", program);
}

#[test]
fn go_works_through_the_proxy() {
    let program = r#"package main
import ("io"; "net/http"; "os")
func main() {
  request, _ := http.NewRequest("GET", os.Args[1], nil)
  request.Header.Set("Authorization", "Bearer " + os.Getenv("API_KEY"))
  reply, err := http.DefaultClient.Do(request)
  if err != nil { panic(err) }
  io.Copy(os.Stdout, reply.Body)
}"#;
    assert_works("go run", "get.go", program);
}

#[test]
fn the_stripe_openai_and_anthropic_sdks_work_through_the_proxy() {
    let web = start();
    let world = &web.world;
    let names = ["STRIPE_SECRET_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
    world.write(
        ".env",
        names
            .map(|name| format!("{name}={}\n", made_up(name)))
            .concat(),
    );
    for name in names {
        world.ftl(&["allow", "--secret", name]).success();
    }
    web.serve(
        "v1/customers",
        json!({"object": "customer", "id": "cus_1"}).to_string(),
    );
    web.serve(
        "v1/chat/completions",
        json!({"choices": [{"message": {"content": "one"}}]}).to_string(),
    );
    web.serve(
        "v1/messages",
        json!({"content": [{"type": "text", "text": "two"}]}).to_string(),
    );
    let program = "import os, anthropic, openai, stripe
stripe.api_key = os.environ['STRIPE_SECRET_KEY']
print(stripe.Customer.create(name='Ada').id)
ask = dict(model='any', max_tokens=9, messages=[{'role': 'user', 'content': 'hello'}])
print(openai.OpenAI().chat.completions.create(**ask).choices[0].message.content)
print(anthropic.Anthropic().messages.create(**ask).content[0].text)";
    world.write("sdks.py", program);
    assert_eq!(
        world.inside(&format!("{} sdks.py", python())),
        "cus_1\none\ntwo\n"
    );
    assert_eq!(rows(&web.requests(), &["credential"]), names.map(made_up));
}
