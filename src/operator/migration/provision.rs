//! Creates the dedicated shard that a move is bound for.

use kube::api::PostParams;

use crate::{
    api::{ByteSize, Managed, Shard, ShardRole, ShardSpec},
    operator::{context::Context, names, problem::Result},
    store::{Database, tables},
};

/// The volume holds this many times the tenant's bytes: room for its index build, its WAL and growth.
const HEADROOM: u64 = 3;

pub async fn dedicated_shard(
    context: &Context,
    namespace: &str,
    name: &str,
    source: &Database,
    tenant_id: &str,
) -> Result<()> {
    let (_, bytes) = tables::measure(&source.session().await?, tenant_id).await?;
    let managed = sized(context.fleet_spec(namespace).dedicated_shard.managed, bytes);
    create(
        context,
        namespace,
        name,
        ShardSpec { role: ShardRole::Dedicated, managed: Some(managed), ..ShardSpec::default() },
    )
    .await
}

/// Its policy stays `Retain`: the volume goes only when the shard has been seen empty.
pub async fn create(context: &Context, namespace: &str, name: &str, spec: ShardSpec) -> Result<()> {
    let mut shard = Shard::new(name, spec);
    shard.metadata.labels = Some([(names::AUTOMATIC.into(), "true".into())].into());
    shard.metadata.finalizers = Some(vec![names::FINALIZER.into()]);
    context.api::<Shard>(namespace).create(&PostParams::default(), &shard).await?;
    Ok(())
}

fn sized(mut template: Managed, tenant_bytes: u64) -> Managed {
    let needed = ByteSize::gibibytes((HEADROOM * tenant_bytes).div_ceil(1 << 30));
    template.storage.size = template.storage.size.max(needed);
    template
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_volume_grows_to_fit_the_tenant_and_never_shrinks() {
        let size = |tenant_bytes| sized(Managed::default(), tenant_bytes).storage.size.to_string();
        assert_eq!([size(0), size(1 << 30), size((50 << 30) + 1)], ["10Gi", "10Gi", "151Gi"]);
    }
}
