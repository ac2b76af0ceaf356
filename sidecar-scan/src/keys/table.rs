//! The shapes of keys. Lengths are lower bounds where a prefix is telling, since issuers lengthen their keys.

use super::checks::{mixed_key, private_key, url_password};
use super::shape::{InLog, Shape, armoured, shaped, token};

const ALNUM: &str = "[A-Za-z0-9]";
const HEX: &str = "[0-9a-fA-F]";
const WORD: &str = r"\w";
const URL64: &str = r"[\w-]";
const DOTTED: &str = r"[\w.-]";
const BASE64: &str = r"[\w+/=-]";
const UUID: &str = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";

/// What stands between a name and its value, in a shell, a config file, JSON, XML or source code.
const ASSIGNED: &str =
    r#"["']?\]?([ \t]{0,16}(=|:|=>|:=|>|,|[ \t])[ \t]{0,16}["']?|\+=\+["']?|:\+["'])"#;

const AWS: &str = "amazonaws.com amazonaws.com.cn api.aws";
const AZURE: &str = "windows.net azure.com microsoftonline.com";
const GITHUB: &str = "github.com githubusercontent.com ghcr.io";
const GOOGLE: &str = "googleapis.com accounts.google.com";

#[rustfmt::skip]
pub const SHAPES: &[Shape] = &[
    // Models, and tools for agents. Of two shapes that match the same bytes, the first names the kind.
    token("anthropic_key", "sk-ant-", URL64, 20, "anthropic.com"),
    token("openrouter_key", "sk-or-v1-", ALNUM, 32, "openrouter.ai"),
    shaped("langfuse_key", "sk-lf-", UUID, "langfuse.com").in_log(InLog::Nothing),
    token("openai_key", "sk-proj-|sk-svcacct-|sk-admin-|sk-None-", URL64, 20, "openai.com"),
    shaped("deepseek_key", "sk-", r"[0-9a-f]{32}\b", "deepseek.com aliyuncs.com").in_log(InLog::Nothing),
    shaped("openai_key", "sk-", r"([a-z]{2,12}-){0,2}[A-Za-z0-9]{20}[\w-]*|[\w-]{20,80}T3BlbkFJ[\w-]+", "openai.com").in_log(InLog::Word(20)),
    token("groq_key", "gsk_", ALNUM, 20, "groq.com"),
    token("xai_key", "xai-", ALNUM, 32, "x.ai"),
    token("perplexity_key", "pplx-", ALNUM, 32, "perplexity.ai"),
    token("huggingface_token", "hf_|api_org_", ALNUM, 30, "huggingface.co hf.co"),
    token("replicate_token", "r8_", ALNUM, 32, "replicate.com"),
    shaped("fireworks_key", "fw_", "[A-Za-z0-9]{22,}", "fireworks.ai").checked(mixed_key),
    token("together_key", "tgp_v1_", URL64, 32, "together.xyz together.ai"),
    token("cerebras_key", "csk-", ALNUM, 40, "cerebras.ai"),
    token("nvidia_key", "nvapi-", URL64, 40, "nvidia.com nvcr.io"),
    token("bedrock_key", "ABSKQmVkcm9ja0FQSUtleS|bedrock-api-key-", BASE64, 40, AWS),
    shaped("elevenlabs_key", "sk_", "[0-9a-f]{48,}", "elevenlabs.io"),
    token("langsmith_key", "lsv2_pt_|lsv2_sk_", WORD, 32, "langchain.com"),
    token("pinecone_key", "pcsk_", WORD, 40, "pinecone.io"),
    token("tavily_key", "tvly-", URL64, 28, "tavily.com"),
    shaped("firecrawl_key", "fc-", r"[0-9a-f]{32}\b", "firecrawl.dev"),
    token("jina_key", "jina_", URL64, 50, "jina.ai"),
    token("e2b_key", "e2b_", HEX, 32, "e2b.dev e2b.app"),
    token("wandb_key", "wandb_v1_", WORD, 40, "wandb.ai"),

    // Clouds and hosting.
    shaped("aws_access_key", "AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16,17}", AWS).in_log(InLog::Word(16)),
    shaped("aws_secret_key", "SECRET_ACCESS_KEY|secret_access_key|secret-access-key|ecretAccessKey|ecret access key|ecret Access Key|AWS_SECRET_KEY|aws_secret_key|AWS_SECRET|aws_secret|wsSecretKey", "[A-Za-z0-9+/]{40,}", AWS).after(ASSIGNED).in_log(InLog::Nothing),
    shaped("aws_secret_key", "AKIA|ASIA", "[A-Za-z0-9+/]{40,}", AWS).after(r#"[A-Z0-9]{16}[\s,:;"']{1,8}"#).checked(mixed_key).in_log(InLog::Nothing),
    token("aws_session_token", "IQoJb3JpZ2lu|FwoGZXIvYXdz|FQoGZXIvYXdz", BASE64, 80, AWS),
    shaped("google_api_key", "AIza", r"[\w-]{30,40}", GOOGLE).in_log(InLog::Word(30)),
    token("google_oauth_token", "ya29.", DOTTED, 20, GOOGLE),
    shaped("google_refresh_token", "1//0", r"[\w-]{40,}", GOOGLE).checked(mixed_key),
    token("google_client_secret", "GOCSPX-", URL64, 24, GOOGLE),
    shaped("azure_key", "AccountKey|SharedAccessKey", "[A-Za-z0-9+/]{40,}={0,2}", AZURE).after("=").in_log(InLog::Nothing),
    shaped("alibaba_access_key", "LTAI", "[A-Za-z0-9]{12,22}", "aliyuncs.com"),
    shaped("tencent_secret_id", "AKID", "[A-Za-z0-9]{32}", "tencentcloudapi.com myqcloud.com"),
    token("digitalocean_token", "dop_v1_|doo_v1_|dor_v1_", ALNUM, 40, "digitalocean.com"),
    token("cloudflare_token", "cfut_|cfat_|cfk_", ALNUM, 40, "cloudflare.com"),
    token("heroku_key", "HRKU-", URL64, 36, "heroku.com"),
    token("fly_token", "fo1_|fm1a_|fm1r_|fm2_", BASE64, 40, "fly.io machines.dev"),
    token("vercel_token", "vcp_|vck_|vci_|vca_|vcr_", ALNUM, 40, "vercel.com vercel.sh"),
    token("netlify_token", "nfp_|nfc_|nfo_|nfu_", ALNUM, 32, "netlify.com"),
    shaped("render_key", "rnd_", "[A-Za-z0-9]{28,}", "render.com").checked(mixed_key),
    token("tailscale_key", "tskey-", URL64, 24, "tailscale.com"),
    token("openshift_token", "sha256~", URL64, 43, ""),

    // Source hosts, registries and builds.
    token("github_token", "ghp_|gho_|ghu_|ghr_", ALNUM, 20, GITHUB),
    shaped("github_token", "ghs_", r"[A-Za-z0-9]{20,}|[0-9]+_eyJ[\w.-]{40,}", GITHUB).in_log(InLog::Word(20)),
    token("github_token", "github_pat_", WORD, 20, GITHUB),
    shaped("gitlab_token", "glpat-|gldt-|glrt-|glptt-|glcbt-|glft-|glffct-|glimt-|gloas-|glsoat-|glagent-|GR1348941", r"[\w-]{20,}(\.[0-9a-z]{2})?(\.[0-9a-z]{9})?", "gitlab.com").in_log(InLog::Word(20)),
    token("bitbucket_password", "ATBB", ALNUM, 28, "bitbucket.org"),
    token("atlassian_token", "ATATT3|ATCTT3", r"[\w=-]", 40, "atlassian.net atlassian.com bitbucket.org"),
    token("npm_token", "npm_", ALNUM, 30, "npmjs.org npmjs.com"),
    token("pypi_token", "pypi-", URL64, 50, "pypi.org"),
    token("rubygems_key", "rubygems_", HEX, 40, "rubygems.org"),
    shaped("crates_io_token", "cio", r"[A-Za-z0-9]{32}\b", "crates.io").checked(mixed_key),
    shaped("nuget_key", "oy2", r"[a-z0-9]{43}\b", "nuget.org"),
    token("clojars_token", "CLOJARS_", ALNUM, 50, "clojars.org"),
    token("docker_token", "dckr_pat_|dckr_oat_", URL64, 20, "docker.io docker.com"),
    token("jfrog_token", "AKCp|cmVmdGtuOj", ALNUM, 50, "jfrog.io"),
    token("circleci_token", "CCIPAT_|CCIPRJ_", WORD, 40, "circleci.com"),
    token("buildkite_token", "bkua_|bkaa_|bkct_", ALNUM, 40, "buildkite.com"),
    token("sonar_token", "squ_|sqp_|sqa_", HEX, 40, "sonarcloud.io"),
    token("sourcegraph_token", "sgp_", WORD, 40, "sourcegraph.com"),
    token("pulumi_token", "pul-", HEX, 40, "pulumi.com"),
    token("terraform_token", ".atlasv1.", r"[\w=-]", 50, "terraform.io"),

    // Stores of secrets, and databases.
    token("vault_token", "hvs.|hvb.|hvr.", URL64, 24, "hashicorp.cloud"),
    token("doppler_token", "dp.pt.|dp.st.|dp.sa.|dp.ct.|dp.scim.|dp.audit.", DOTTED, 40, "doppler.com"),
    token("onepassword_token", "ops_eyJ", BASE64, 40, "1password.com"),
    token("age_key", "AGE-SECRET-KEY-1", "[A-Z0-9]", 50, ""),
    shaped("databricks_token", "dapi", "[0-9a-f]{32}(-[0-9])?", "databricks.com azuredatabricks.net"),
    token("supabase_key", "sbp_|sb_secret_", URL64, 28, "supabase.com supabase.co"),
    token("planetscale_token", "pscale_tkn_|pscale_pw_|pscale_oauth_", DOTTED, 32, "planetscale.com psdb.cloud"),
    token("neon_key", "napi_", "[a-z0-9]", 60, "neon.tech"),

    // Payments and shops.
    token("stripe_key", "sk_live_|sk_test_|rk_live_|rk_test_", ALNUM, 16, "stripe.com"),
    token("stripe_webhook_secret", "whsec_", "[A-Za-z0-9+/=]", 24, ""),
    token("square_token", "sq0atp-|sq0csp-", URL64, 22, "squareup.com"),
    shaped("braintree_token", "access_token$production$", r"[a-z0-9]{16}\$[0-9a-f]{32}", "braintreegateway.com"),
    token("shopify_token", "shpat_|shpca_|shppa_|shpss_", ALNUM, 32, "myshopify.com shopify.com"),
    token("shippo_token", "shippo_live_|shippo_test_", HEX, 40, "goshippo.com"),
    token("easypost_key", "EZAK|EZTK", "[a-z0-9]", 54, "easypost.com"),

    // Chat and mail.
    token("slack_token", "xoxb-|xoxp-|xoxa-|xoxr-|xoxs-|xoxc-|xoxe-|xapp-", "[A-Za-z0-9-]", 10, "slack.com"),
    shaped("slack_webhook", "hooks.slack.com/services/|hooks.slack.com/workflows/|hooks.slack.com/triggers/", "[A-Z0-9]{6,}(/[A-Za-z0-9]{6,}){2,3}", "hooks.slack.com").after("T|E").in_log(InLog::Path),
    shaped("discord_webhook", "discord.com/api/webhooks/|discordapp.com/api/webhooks/", r"[\w-]{40,}", "discord.com discordapp.com").after("[0-9]{10,24}/").in_log(InLog::Path),
    shaped("telegram_token", "api.telegram.org/bot", r"[\w-]{30,}", "api.telegram.org").after("[0-9]{5,16}:").in_log(InLog::Path),
    shaped("telegram_token", ":AA", r"[E-H][\w-]{32}\b", "api.telegram.org").checked(mixed_key),
    shaped("teams_webhook", "/IncomingWebhook", r"[0-9a-f]{32}/[\w/-]{36,}", "webhook.office.com").after("/"),
    shaped("twilio_key", "SK0|SK1|SK2|SK3|SK4|SK5|SK6|SK7|SK8|SK9|SKa|SKb|SKc|SKd|SKe|SKf", r"[0-9a-f]{31}\b", "twilio.com"),
    shaped("sendgrid_key", "SG.", r"[\w-]{16,32}\.[\w-]{30,}", "sendgrid.com sendgrid.net"),
    shaped("mailgun_key", "key-", r"[0-9a-f]{32}\b", "mailgun.net"),
    token("brevo_key", "xkeysib-|xsmtpsib-", URL64, 64, "brevo.com sendinblue.com"),
    shaped("resend_key", "re_", "[A-Za-z0-9]{8}_[A-Za-z0-9]{24,}", "resend.com").checked(mixed_key),

    // Monitoring.
    token("grafana_token", "glsa_|glc_", BASE64, 32, "grafana.net grafana.com"),
    token("sentry_token", "sntrys_|sntryu_", BASE64, 40, "sentry.io"),
    token("newrelic_key", "NRAK-|NRII-|NRAA-|NRIQ-", URL64, 25, "newrelic.com"),
    shaped("dynatrace_token", "dt0c01.|dt0s01.|dt0s02.|dt0s16.", r"[A-Za-z0-9]{8,}\.[A-Za-z0-9]{64}", "dynatrace.com"),
    token("posthog_key", "phx_", ALNUM, 40, "posthog.com"),

    // Work tools.
    token("linear_key", "lin_api_|lin_oauth_", ALNUM, 32, "linear.app"),
    token("notion_token", "ntn_", ALNUM, 40, "notion.com notion.so"),
    shaped("notion_token", "secret_", r"[A-Za-z0-9]{43}\b", "notion.com notion.so").checked(mixed_key),
    shaped("airtable_token", "pat", r"[A-Za-z0-9]{14}\.[0-9a-f]{64}", "airtable.com"),
    token("figma_token", "figd_", URL64, 36, "figma.com"),
    token("postman_key", "PMAK-", "[A-Za-z0-9-]", 50, "postman.com getpostman.com"),
    shaped("hubspot_token", "pat-na1-|pat-na2-|pat-eu1-", UUID, "hubapi.com"),
    shaped("dropbox_token", "sl.", r"(u\.)?[\w-]{120,}", "dropboxapi.com").checked(mixed_key),
    shaped("mapbox_token", "sk.eyJ", r"[\w-]{20,}\.[\w-]{20,}", "mapbox.com"),
    token("contentful_token", "CFPAT-", URL64, 40, "contentful.com"),
    token("typeform_token", "tfp_", WORD, 50, "typeform.com"),
    token("prefect_key", "pnu_|pnb_", ALNUM, 36, "prefect.cloud"),
    token("readme_key", "rdme_", ALNUM, 60, "readme.com readme.io"),
    token("adobe_secret", "p8e-", URL64, 32, "adobelogin.com adobe.io"),

    // Of no one issuer.
    shaped("jwt", "eyJ", r"[\w-]{10,}={0,2}\.[\w-]{8,}={0,2}\.[\w-]{8,}", "").in_log(InLog::Word(30)),
    armoured("private_key", "PRIVATE KEY|PRIVATE+KEY").after("([ +]BLOCK)?-----").checked(private_key),
    shaped("url_password", "://", r#"[^\x00-\x20\x7f-\xff@/:"'`<>{}\[\]]{6,128}@(sha(256|512):)?"#, "").after(r"[\w.+~-]{0,64}:").checked(url_password).in_log(InLog::Nothing),
];
