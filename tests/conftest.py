import os

from hypothesis import HealthCheck, settings

# Set at import, so that no client made during collection can find real credentials.
for name in [name for name in os.environ if name.startswith(("AWS_", "OPENAI_", "THREADKEEP_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    OPENAI_API_KEY="testing",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    # A closed loopback port: a test that forgets moto or the scripted model fails here.
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    OPENAI_BASE_URL="http://127.0.0.1:9/v1",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

pytest_plugins = [f"tests.support.{name}" for name in ("model", "servers", "api", "aws", "stores")]
