//! A key of each kind, in its issuer's format.

use fastrand::Rng;

/// A kind and a template on each line. `{a36}` is 36 random characters of class `a`, and `<…>` marks the secret part.
const SAMPLES: &str = "\
anthropic_key sk-ant-api03-{u93}AA
anthropic_key sk-ant-oat01-{u95}
openrouter_key sk-or-v1-{h64}
langfuse_key sk-lf-{h8}-{h4}-{h4}-{h4}-{h12}
openai_key sk-proj-{u74}T3BlbkFJ{u74}
openai_key sk-{a48}
deepseek_key sk-{h32}
groq_key gsk_{a52}
xai_key xai-{a80}
perplexity_key pplx-{a48}
huggingface_token hf_{a34}
replicate_token r8_{a37}
fireworks_key fw_3Z{a22}
together_key tgp_v1_{u43}
cerebras_key csk-{l48}
nvidia_key nvapi-{u64}
bedrock_key bedrock-api-key-{b200}
elevenlabs_key sk_{h48}
langsmith_key lsv2_pt_{h32}_{h10}
pinecone_key pcsk_{a6}_{a63}
tavily_key tvly-dev-{a32}
firecrawl_key fc-{h32}
jina_key jina_{h32}{u28}
e2b_key e2b_{h40}
wandb_key wandb_v1_{a27}_{a49}
aws_access_key AKIA{U16}
aws_secret_key AWS_SECRET_ACCESS_KEY=<{b40}>
aws_secret_key aws_secret_access_key = <{b40}>
aws_secret_key \"SecretAccessKey\": \"<{b40}>\"
aws_session_token IQoJb3JpZ2lu{b400}
google_api_key AIzaSy{u33}
google_oauth_token ya29.a0{u160}
google_refresh_token 1//0g{u98}
google_client_secret GOCSPX-{u28}
azure_key AccountName=a;AccountKey=<{b86}==>;EndpointSuffix=b
alibaba_access_key LTAI{a20}
tencent_secret_id AKID{a32}
digitalocean_token dop_v1_{h64}
cloudflare_token cfut_{a48}
heroku_key HRKU-AA{u58}
fly_token fm2_{b300}
vercel_token vcp_{a56}
netlify_token nfp_{a36}
render_key rnd_4{a27}
tailscale_key tskey-auth-{a17}-{a33}
openshift_token sha256~{u43}
github_token ghp_{a36}
github_token ghs_{a36}
github_token github_pat_{a22}_{a59}
gitlab_token glpat-{u20}
gitlab_token glpat-{u35}.01.{l9}
bitbucket_password ATBB{a32}
atlassian_token ATATT3{u177}={U8}
npm_token npm_{a36}
pypi_token pypi-AgEIcHlwaS5vcmc{u150}
rubygems_key rubygems_{h48}
crates_io_token cio7{a31}
nuget_key oy2{l43}
clojars_token CLOJARS_{h60}
docker_token dckr_pat_{u27}
jfrog_token AKCp{a69}
circleci_token CCIPAT_{a22}_{h40}
buildkite_token bkua_{h40}
sonar_token squ_{h40}
sourcegraph_token sgp_{h16}_{h40}
pulumi_token pul-{h40}
terraform_token {a14}<.atlasv1.{a67}>
vault_token hvs.{u95}
doppler_token dp.st.dev.{a43}
onepassword_token ops_eyJ{b300}
age_key AGE-SECRET-KEY-1{U58}
databricks_token dapi{h32}
supabase_key sbp_{h40}
planetscale_token pscale_tkn_{u43}
neon_key napi_{l64}
stripe_key sk_live_{a24}
stripe_webhook_secret whsec_{a32}
square_token sq0atp-{u22}
braintree_token access_token$production${l16}${h32}
shopify_token shpat_{h32}
shippo_token shippo_live_{h40}
easypost_key EZAK{l54}
slack_token xoxb-{d12}-{d13}-{a24}
slack_webhook https://hooks.slack.com/services/T<{U10}/B{U10}/{a24}>
discord_webhook https://discord.com/api/webhooks/{d19}/<{u68}>
telegram_token https://api.telegram.org/bot{d10}:<AB{u33}>/getMe
telegram_token {d10}<:AAH7{u30}c>
teams_webhook https://a.webhook.office.com/webhookb2/a/IncomingWebhook/<{h32}/{h36}>
twilio_key SK{h32}
sendgrid_key SG.{u22}.{u43}
mailgun_key key-{h32}
brevo_key xkeysib-{h64}-{a16}
resend_key re_5{a7}_{a24}
grafana_token glsa_{a32}_{h8}
sentry_token sntryu_{h64}
newrelic_key NRAK-{U27}
dynatrace_token dt0c01.{U24}.{U64}
posthog_key phx_{a47}
linear_key lin_api_{a40}
notion_token ntn_{d11}{a35}
notion_token secret_1{a42}
airtable_token pat{a14}.{h64}
figma_token figd_{u40}
postman_key PMAK-{h24}-{h34}
hubspot_token pat-na1-{h8}-{h4}-{h4}-{h4}-{h12}
dropbox_token sl.u.{u400}
mapbox_token sk.eyJ{u70}.{u22}
contentful_token CFPAT-{u43}
typeform_token tfp_{a44}_{a14}
prefect_key pnu_{a36}
readme_key rdme_{l70}
adobe_secret p8e-{a32}
jwt eyJ{u33}.eyJ{u80}.{u43}
private_key -----BEGIN RSA PRIVATE {K}-----\\n<M{b63}\\n{b64}\\n{b64}\\n{b10}==>\\n-----END RSA PRIVATE {K}-----
private_key -----BEGIN OPENSSH PRIVATE {K}-----\\n<b{b69}\\n{b70}\\n{b35}=>\\n-----END OPENSSH PRIVATE {K}-----
private_key -----BEGIN PGP PRIVATE {K} BLOCK-----\\n\\n<l{b63}\\n{b64}\\n{b8}\\n={b4}>\\n-----END PGP PRIVATE {K} BLOCK-----
private_key -----BEGIN PRIVATE {K}-----\\n<M{b63}\\n{b64}>\\nand then it was cut
url_password postgres://app:<{a11}7>@db:5432/app";

pub struct Sample {
    pub kind: &'static str,
    pub text: String,
    pub secret: String,
}

/// Fills in a template.
pub fn made(template: &str, random: &mut Rng) -> String {
    const ALL: &[u8] = b"abcdef0123456789ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let template = template.replace("{K}", "KEY").replace("\\n", "\n");
    let mut parts = template.split('{');
    let mut text = String::from(parts.next().unwrap());
    for (spec, rest) in parts.map(|part| part.split_once('}').unwrap()) {
        let class = match &spec[..1] {
            "a" => ALL.to_vec(),
            "u" => [ALL, b"-_"].concat(),
            "b" => [ALL, b"+/"].concat(),
            "h" => ALL[..16].to_vec(),
            "d" => ALL[6..16].to_vec(),
            "l" => ALL[..36].to_vec(),
            _ => ALL[..36].to_ascii_uppercase(),
        };
        let length: usize = spec[1..].parse().unwrap();
        text.extend((0..length).map(|_| char::from(class[random.usize(..class.len())])));
        text += rest;
    }
    text
}

pub fn samples(random: &mut Rng) -> Vec<Sample> {
    let sample = |line: &'static str| {
        let (kind, template) = line.split_once(' ').unwrap();
        let text = made(template, random);
        let secret = text.split(['<', '>']).nth(1).unwrap_or(&text).into();
        Sample { kind, text: text.replace(['<', '>'], ""), secret }
    };
    SAMPLES.lines().map(sample).collect()
}
