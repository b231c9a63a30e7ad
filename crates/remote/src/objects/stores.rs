//! Each kind of location has its own client, which is set up from the usual environment variables.

use std::sync::Arc;
use std::time::Duration;

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::local::LocalFileSystem;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use reprise_model::{Error, Result};
use tokio::runtime::Handle;

use crate::location::Root;

pub fn connect(root: &Root, runtime: &Handle) -> Result<Arc<dyn ObjectStore>> {
    let _inside = runtime.enter();
    Ok(match root {
        Root::S3 { bucket } => Arc::new(s3(bucket)?.build().map_err(Error::invalid)?),
        Root::Hdfs { name_node } => {
            let builder = HdfsObjectStoreBuilder::new().with_url(format!("hdfs://{name_node}"));
            // By default it takes minutes to say that a name node is down.
            let builder = builder.with_config([("dfs.client.failover.max.attempts", "4")]);
            Arc::new(builder.with_io_runtime(runtime.clone()).build().map_err(Error::invalid)?)
        }
        Root::Local => Arc::new(LocalFileSystem::new().with_fsync(true)),
    })
}

fn s3(bucket: &str) -> Result<AmazonS3Builder> {
    crate::tls::set_default();
    let builder = AmazonS3Builder::from_env();
    let accounts = [
        Key::AccessKeyId,
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
    ];
    let has_account = accounts.iter().any(|key| builder.get_config_value(key).is_some())
        || builder.get_config_value(&Key::SkipSignature).is_some_and(|skips| skips == "true");
    let may_ask_machine = std::env::var("AWS_EC2_METADATA_DISABLED")
        .map_or(true, |disabled| !disabled.eq_ignore_ascii_case("true"));
    if !has_account && !may_ask_machine {
        return Err(Error::invalid("S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    }
    let retry = RetryConfig {
        max_retries: 4,
        retry_timeout: Duration::from_secs(30),
        ..Default::default()
    };
    Ok(builder
        .with_bucket_name(bucket)
        .with_retry(retry)
        // Only an endpoint that the user spelled with http:// goes without TLS.
        .with_allow_http(true)
        .with_config(Key::Client(ClientConfigKey::Timeout), "1day")
        .with_config(Key::Client(ClientConfigKey::ReadTimeout), "2min"))
}
