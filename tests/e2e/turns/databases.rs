//! Real PostgreSQL and Django, with the recipe from the manual.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::support::{World, changes, rows, tool};

const MANUAL: &str = include_str!("../../../docs/services.md");

const MANAGE: &str = "import os, sys
from django.core.management import execute_from_command_line
os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'
execute_from_command_line(sys.argv)
";
const SETTINGS: &str = "INSTALLED_APPS = ['shop']
DEFAULT_AUTO_FIELD = 'django.db.models.AutoField'
DATABASES = {'default': {'ENGINE': 'django.db.backends.postgresql',
                         'HOST': 'localhost', 'USER': 'postgres', 'NAME': 'app'}}
";
const MODELS: &str = "from django.db import models
class Order(models.Model):
    number = models.IntegerField(primary_key=True)
";
/// Each attempt stores the same key, waits until all have, and then lists what it sees.
const AGENT: &str = r#"python manage.py makemigrations -v0 shop
python manage.py migrate -v0
python manage.py shell -v0 -c "
import socket
from shop.models import Order
Order.objects.create(number=0)
Order.objects.create(number=$FTL_ATTEMPT)
call = socket.create_connection(('127.0.0.1', MEETING))
call.sendall(b'?')
assert call.recv(1)
print('orders', sorted(order.number for order in Order.objects.all()))"
"#;
const TESTS: &str = "import psycopg
from django.test import TestCase
from shop.models import Order
class Orders(TestCase):
    def test_an_order_is_stored(self):
        Order.objects.create(number=0)
        self.assertEqual(Order.objects.count(), 1)
    def test_no_agent_or_other_test_has_used_this_server(self):
        with psycopg.connect('host=localhost user=postgres dbname=app') as app:
            self.assertEqual(app.execute(\"select * from pg_tables where schemaname = 'public'\").fetchall(), [])
            app.execute('create table used ()')
";

/// Returns the manual's first block of code in `language` after the heading of its recipe.
fn from_manual(language: &str) -> &'static str {
    let (_, recipe) = MANUAL.split_once("## PostgreSQL and Django").unwrap();
    let (_, block) = recipe.split_once(&format!("```{language}\n")).unwrap();
    block.split_once("```").unwrap().0
}

#[test]
fn three_attempts_at_once_and_their_tests_each_have_their_own_postgresql() {
    let meeting = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = meeting.local_addr().unwrap().port();
    let mut world = World::with(&[
        (".gitignore", "__pycache__\n"),
        ("manage.py", MANAGE),
        ("settings.py", SETTINGS),
        ("shop/__init__.py", ""),
        ("shop/models.py", MODELS),
        ("shop/tests.py", TESTS),
        ("scripts/start-db", from_manual("sh")),
    ]);
    world.shell("chmod +x scripts/start-db");
    let mut settings: serde_json::Value = serde_json::from_str(from_manual("json")).unwrap();
    let django = tool("django").canonicalize().unwrap();
    settings["mounts"] = json!([django]);
    let path = format!("{}/bin:{}", django.display(), world.environment["PATH"]);
    world.set("PATH", &path);
    settings["network"] = json!({"forward": [port]});
    settings["services"]["db"]["timeout"] = 300.into();
    world.configure(settings);

    // It answers nobody until all three have called.
    std::thread::spawn(move || {
        let callers: Vec<_> = meeting.incoming().take(3).map(Result::unwrap).collect();
        for mut caller in callers {
            caller.read_exact(&mut [0]).unwrap();
            caller.write_all(b"!").unwrap();
        }
    });
    let agent = AGENT.replace("MEETING", &port.to_string());
    let start = ["run", "--json", "--name=t", "-n", "3", "--timeout=300"];
    let ran = world.ftl(&[&start[..], &["--", "sh", "-ec", &agent]].concat());
    let tasks = ran
        .success()
        .says("t-1 │ orders [0, 1]")
        .says("t-2 │ orders [0, 2]")
        .says("t-3 │ orders [0, 3]")
        .json();
    for task in tasks.as_array().unwrap() {
        assert_eq!(rows(&task["tests"], &["result"]), ["passed"], "{task:#}");
        assert_eq!(
            changes(task),
            [
                "added shop/migrations/0001_initial.py",
                "added shop/migrations/__init__.py"
            ]
        );
    }
}
