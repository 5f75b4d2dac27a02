//! Which objects there are to read.

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, aws::AmazonS3, path::Path};
use serde_json::Value;

use crate::api::S3Source;

const LARGEST_MANIFEST: u64 = 32 << 20;

pub async fn objects<'a>(
    store: &'a AmazonS3,
    source: &'a S3Source,
) -> anyhow::Result<BoxStream<'a, anyhow::Result<ObjectMeta>>> {
    let Some(manifest) = &source.manifest else {
        // The library lists whole folders, and a prefix may end in the middle of a name.
        let prefix = source.prefix.as_deref().unwrap_or_default().trim_start_matches('/');
        let folder = Path::parse(prefix.rsplit_once('/').map_or("", |(folder, _)| folder))?;
        let is_wanted = move |object: &ObjectMeta| {
            std::future::ready(object.location.as_ref().starts_with(prefix) && !is_marker(object))
        };
        return Ok(store.list(Some(&folder)).try_filter(is_wanted).err_into().boxed());
    };
    let found = store.get(&Path::parse(manifest)?).await.context("reading the manifest")?;
    anyhow::ensure!(found.meta.size <= LARGEST_MANIFEST, "the manifest is larger than 32 MiB");
    let keys = keys(&String::from_utf8_lossy(&found.bytes().await?), &source.bucket.name)?;
    let describe = move |key: String| async move {
        store.head(&Path::parse(&key)?).await.with_context(|| format!("the manifest names {key}"))
    };
    Ok(futures::stream::iter(keys).map(describe).buffered(16).boxed())
}

/// What Spark, Hadoop and consoles leave beside the data.
fn is_marker(object: &ObjectMeta) -> bool {
    let is_hidden = |part: &str| part.starts_with('.') || part.starts_with("_temporary") || part == "_SUCCESS";
    object.size == 0 || object.location.as_ref().split('/').any(is_hidden)
}

/// A key or an `s3://` URL on each line, a JSON array of them, or Redshift's `{"entries": [{"url": …}]}`.
fn keys(manifest: &str, bucket: &str) -> anyhow::Result<Vec<String>> {
    let manifest = manifest.trim_start_matches('\u{feff}').trim();
    let names: Vec<String> = if manifest.starts_with(['[', '{']) {
        let json: Value = serde_json::from_str(manifest).context("the manifest is not JSON")?;
        let entries =
            json.get("entries").unwrap_or(&json).as_array().context("the manifest has no array of entries")?;
        let name = |entry: &Value| Some(entry.get("url").unwrap_or(entry).as_str()?.to_owned());
        entries.iter().map(name).collect::<Option<_>>().context("an entry of the manifest has no url")?
    } else {
        manifest.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    };
    let key = |name: String| match name
        .strip_prefix("s3://")
        .map(|url| url.split_once('/').filter(|(named, _)| *named == bucket))
    {
        None => Ok(name),
        Some(found) => found
            .map(|(_, key)| key.into())
            .with_context(|| format!("the manifest names {name}, which is in another bucket")),
    };
    names.into_iter().map(key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_manifest_gives_the_same_keys() {
        for manifest in [
            "\u{feff}a/1\r\n\r\ns3://b/a/2 \r\n",
            r#"["a/1", "a/2"]"#,
            r#"{"entries": [{"url": "s3://b/a/1"}, {"url": "s3://b/a/2"}]}"#,
        ] {
            assert_eq!(keys(manifest, "b").unwrap(), ["a/1", "a/2"]);
        }
        assert!(keys("s3://other/a", "b").unwrap_err().to_string().contains("another bucket"));
    }
}
