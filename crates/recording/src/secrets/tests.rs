use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// `§` stands for the secret. Each is a list of arguments, written as a shell takes it.
const WITH_SECRET: &[&str] = &[
    "train --token § --lr 1",
    "train --api-key=§ -v",
    "train --hf_token §",
    "train -password §",
    "env HF_TOKEN=§ PGPASSWORD=§ AWS_SECRET_ACCESS_KEY=§ OPENAI_KEY=§ DB_PASS=§ API_KEY_2=§ train",
    "env DB_PASSWORD_PROD=§ MY_SECRET_VALUE=§ serve --api-keys=§",
    "java -Ddb.password=§ -DapiKey=§ -jar app.jar",
    "docker run --env=WANDB_API_KEY=§ -u 1000:1000 image",
    "srun --export=ALL,HF_TOKEN=§,SEED=4 train",
    "train +trainer.logger.token=§",
    "curl -H 'Authorization: Bearer §' https://example.org",
    "curl -H 'X-Api-Key: §' -H PRIVATE-TOKEN:§ -H 'Cookie: §' https://example.org",
    "curl -u me:§ -sSu me:§ --user=me:§ -ume:§ https://example.org",
    "curl 'https://example.org/a?page=2&access_token=§&n=1'",
    "curl -d 'client_secret=§&grant_type=code'",
    r#"serve --config '{"model": "gpt2", "api_key": "§", "n": 1}'"#,
    r#"serve '{"db":{"password":"§"},"n":1}'"#,
    r#"serve '{"inner": "{\"password\": \"§\"}"}'"#,
    "psql postgresql://me:§@db:5432/data",
    "worker --broker=redis://:§@cache/0",
    "app 'root:§@tcp(db)/data'",
    "app 'Server=db;Uid=me;Pwd=§;Port=1'",
    "mysql -u me -p§ data",
    "sshpass -p § ssh -p 2222 host",
    "docker login -u me -p § registry",
    r#"python -c 'login(retries=3, token="§"); os.environ["HF_TOKEN"] = "§"'"#,
    r#"python -c 'run(["train", "--token", "§"])'"#,
    "'worker --password § [idle]'",
    "ssh host 'HF_TOKEN=§ train --lr 1'",
];

const ORDINARY: &[&str] = &[
    "serve --max-tokens 512 --tokenizer gpt2 --max_new_tokens=64 --tokens-per-step 4096 --token-budget 8192",
    "join --key-column id --sort-key name --key name --label-key class1 --cache-key 0123456789abcdef0123456789abcdef01234567",
    "git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
    "train --eos-token '</s>' --pad_token=PAD --use-auth-token --lr 1 --use_auth_token=True",
    "psql --no-password data --password-file /run/secrets/db1 --secret-name prod-database-2024-11",
    "env PWD=/home/me TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 SSH_AUTH_SOCK=/tmp/ssh-Ab12Cd34/agent.77 a",
    "ffmpeg -pass 1 -keyint_min 25 --author me --bypass cache --monkey patch1234",
    "curl http://auth:8080/users/me@example.org https://example.org/a:b@c ssh://git@example.org:22/a",
    "docker run -u 1000:1000 -p 8080:80 -v /srv/secret:/mnt ubuntu:22.04@sha256:0123456789abcdef0123456789abcdef",
    "python -u hf_hub_download_all_the_models.py sk-learn-experiments-2024 ASIA_PACIFIC_SALES_2024",
    "scp me@host:data/a.txt mysql.txt",
    "mysql -p data",
    "sort --key=2,2 -k1",
    r#"sh -c 'train --token "$HF_TOKEN" && TOKEN= true'"#,
    r#"serve '{"max_tokens": 512, "key": "id", "token": null}'"#,
    "grep token notes-from-2024-11-05.txt",
];

#[test]
fn lists_objects_and_escaped_urls_lose_their_secrets() {
    for (line, kept) in [
        (r#"serve '{"api_keys": ["ZqA1b2c3", "Zq]B1b2c3"], "n": 1}'"#, r#""n": 1"#),
        (r#"serve '{"credentials":{"user":"me","value":"ZqB1b2c3"},"n":1}'"#, r#""n":1"#),
        ("serve --api-keys ZqA1b2c3 ZqB1b2c3 model.bin", "model.bin"),
        ("app jdbc:oracle:thin:scott/ZqA1b2c3@db:1521/x", "@db:1521/x"),
        ("curl 'https://example.org/?next=https%3A%2F%2Fx%2F%3Ftoken%3DZqA1b2c3'", "%3Ftoken%3D"),
    ] {
        let line = typed(line);
        let masked = mask_command(&line);
        assert!(!masked.contains("1b2c3") && masked.contains(kept), "{masked}");
    }
}

fn typed(line: &str) -> String {
    command_line(shlex::split(line).unwrap().iter().map(String::as_bytes))
}

fn in_shell(line: &str) -> String {
    command_line(["sh", "-c", line].map(str::as_bytes).into_iter())
}

#[test]
fn a_secret_goes_and_the_rest_stays_at_any_depth_of_shells() {
    for pattern in WITH_SECRET {
        let [mut line, mut right] = ["swordfish", "MASK"].map(|secret| typed(&pattern.replace('§', secret)));
        for _ in 0..3 {
            let masked = right.replace("MASK", MASK);
            assert_eq!(mask_command(&line), masked);
            assert_eq!(mask_command(&masked), masked);
            (line, right) = (in_shell(&line), in_shell(&right));
        }
    }
}

#[test]
fn ordinary_arguments_stay() {
    for line in ORDINARY.iter().map(|line| typed(line)) {
        assert_eq!(mask_command(&line), line);
        assert_eq!(mask_command(&in_shell(&line)), in_shell(&line));
    }
}

#[test]
fn scripts_keep_what_follows_a_secret() {
    for script in [
        "HF_TOKEN=§ python train.py; export PASSWORD=\"§\" && run --token \\\n § | tee log",
        "curl -H \"Authorization: Basic §\" -d \"{\\\"secret\\\": \\\"§\\\"}\" host",
    ] {
        let masked = in_shell(&script.replace('§', "MASK")).replace("MASK", MASK);
        assert_eq!(mask_command(&in_shell(&script.replace('§', "swordfish"))), masked);
    }
}

#[test]
fn a_token_is_known_by_its_form() {
    let body = "Ab1".repeat(12);
    for start in [
        ["hf", "_"],
        ["gh", "p_"],
        ["sk", "-"],
        ["sk-", "proj-a_b-"],
        ["gl", "pat-"],
        ["AK", "IA"],
        ["ey", "J"],
    ] {
        let token = start.concat() + &body;
        assert_eq!(mask_command(&format!("run {token} --x={token}")), "run *** --x=***");
        assert_eq!(mask_name(&format!("open /tmp/{token}.json")), "open /tmp/***.json");
    }
    assert_eq!(mask_command(&format!("git clone https://{body}@host/a")), "git clone https://***@host/a");
    assert_eq!(mask_command(&format!("wandb login {body} --key {body}")), "wandb login *** --key ***");
    assert_eq!(
        mask_command("TOKEN_FOR_CI=hunter2 a --password-b hunter2"),
        "TOKEN_FOR_CI=*** a --password-b ***"
    );
    let [begin, end] = ["BEGIN", "END"].map(|edge| format!("-----{edge} PRIVATE KEY-----"));
    assert_eq!(mask_text(&format!("{begin}\n{body}\n{end}")), format!("{begin}***{end}"));
}

#[test]
fn a_command_that_was_cut_loses_its_last_piece() {
    let tail = " https://me:swordf";
    let line = "a".repeat(CUT_COMMAND_BYTES - tail.len()) + tail;
    assert!(mask_command(&line).ends_with("a ***"));
}

#[test]
fn names_of_code_and_regions_stay() {
    for name in [
        "Token::operator=(Token const&)",
        "<dyn Parser<Token=char> as Iterator<Item = Secret>>::next",
        "decode token=1234",
        "token: prefill",
        "std::cout@@GLIBCXX_3.4",
        "auth::Password::check@plt",
    ] {
        assert_eq!(mask_name(name), name);
    }
    for name in [
        "login(token='§')",
        "GET /a?token=§",
        "connect postgres://me:§@db",
        "w --token §",
        "API_KEY=§",
        "PW=§",
        "--token §",
        "Cookie: §",
    ] {
        assert_eq!(mask_name(&name.replace('§', "swordfish")), name.replace('§', MASK));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_byte_of_a_password_is_left(password in "Q[QZé '\"\\\\&;,=@:/$(){}|\n]{0,12}Z", depth in 0..3) {
        let arguments = ["run", "--password", &password, &format!("--token={password}"), &format!("DB_PASSWORD={password}"), "end"];
        let line = (0..depth).fold(command_line(arguments.map(str::as_bytes).into_iter()), |line, _| in_shell(&line));
        let masked = mask_command(&line);
        prop_assert!(!masked.contains(['Q', 'Z', 'é']) && masked.contains("run --password"), "{masked}");
    }

    #[test]
    fn any_text_is_taken(text in "(token|--key|a://|Cookie|Bearer |curl -u|[é1 '\"\\\\&,=@:/-]){0,14}") {
        let _ = (mask_command(&text), mask_text(&text), mask_name(&text));
    }
}

#[test]
fn source_keeps_its_code_and_its_lines_and_loses_its_secrets() {
    let code = ["token = max_tokens + 1", "api_key = str(token)", "def connect(password=None):"];
    assert_eq!(mask_source(&code.join("\r\n")), code);
    let key = ["-----BEGIN", "PRIVATE KEY-----\nQUJDREVG\n-----END", "PRIVATE KEY-----"].join(" ");
    let masked = mask_source(&format!("password = 'hunter2'\nkey = '''{key}'''\nlast()"));
    assert_eq!((&*masked[0], &*masked[2], &*masked[4]), ("password = '***'", "***", "last()"));
}
