"""The service google.bigtable.admin.v2.BigtableInstanceAdmin.

An instance is only a name for a set of tables, so any instance is there until it is deleted, and has whatever
cluster is asked for until it is given clusters. What is said of nodes, zones and routing is recorded and has no effect.
"""

import re

from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from tabletdb.protocol.names import TableName
from tabletdb.protocol.schema import check_unprotected
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable import refusals
from tabletdb.tabletserver.frontend.bigtable.fields import (
    ALL,
    APP_PROFILE,
    CLUSTER,
    INSTANCE,
    PROJECT,
    apply_mask,
    id_of,
    instance_of,
    page_of,
    parts_of,
    timestamp,
)
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import AskMaster, Records
from tabletdb.tabletserver.frontend.dispatcher import rpc

# The record that an instance was deleted.
_Deleted = admin.DeleteInstanceRequest

_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,49}")
_INSTANCE_FIELDS = ("display_name", "type_", "edition", "labels")
_CLUSTER_FIELDS = ("serve_nodes", "cluster_config")
_PROFILE_FIELDS = tuple(field.name for field in admin.AppProfile.DESCRIPTOR.fields if field.name != "name")


class Instances:
    def __init__(self, ask_master: AskMaster, records: Records, operations: Operations, clock: Clock) -> None:
        self._ask_master = ask_master
        self._records = records
        self._operations = operations
        self._clock = clock

    async def clusters_of(self, instance: str, timeout: float) -> list[Message]:
        recorded = await self._records.under(admin.Cluster, f"{instance}/clusters/", timeout)
        implied = admin.Cluster(name=f"{instance}/clusters/{id_of(instance)}-c1")
        return [_cluster(cluster.name, cluster) for cluster in recorded or [implied]]

    @rpc(admin.CreateInstanceRequest, Operation, rights.admin_of_all)
    async def create_instance(self, request: Message, call: ServerCall) -> Message:
        name = _child(request.parent, PROJECT, "instances", request.instance_id, "instance_id")
        if not request.clusters:
            raise InvalidArgument("clusters must hold at least one cluster")
        for given in request.clusters.values():
            refusals.check_cluster(given)
        clusters = [
            _cluster(_child(name, INSTANCE, "clusters", cluster_id, "clusters"), cluster)
            for cluster_id, cluster in request.clusters.items()
        ]
        instance = _instance(name, request.instance)
        instance.create_time.CopyFrom(timestamp(self._clock.now_us()))
        await self._require_absent(instance, call)
        await self._records.change(call.timeout, create=[instance], put=clusters, delete=[_Deleted(name=name)])
        return await self._finished(instance, admin.CreateInstanceMetadata, request, call)

    @rpc(admin.GetInstanceRequest, admin.Instance, rights.any_token)
    async def get_instance(self, request: Message, call: ServerCall) -> Message:
        parts_of(request.name, INSTANCE, "name")
        return await self._find_instance(request.name, call)

    @rpc(admin.ListInstancesRequest, admin.ListInstancesResponse, rights.any_token)
    async def list_instances(self, request: Message, call: ServerCall) -> Message:
        parts_of(request.parent, PROJECT, "parent")
        return admin.ListInstancesResponse(instances=await self._instances_of(request.parent, call))

    @rpc(admin.Instance, admin.Instance, rights.admin_of_all)
    async def update_instance(self, request: Message, call: ServerCall) -> Message:
        instance = await self.get_instance(request, call)
        instance.display_name = request.display_name or instance.display_name
        instance.type_ = request.type_ or instance.type_
        await self._records.change(call.timeout, put=[instance])
        return instance

    @rpc(admin.PartialUpdateInstanceRequest, Operation, rights.admin_of_all)
    async def partial_update_instance(self, request: Message, call: ServerCall) -> Message:
        instance = await self.get_instance(request.instance, call)
        # Google's Python package renames the field `type`.
        request.update_mask.paths[:] = ["type_" if path == "type" else path for path in request.update_mask.paths]
        apply_mask(request.update_mask, request.instance, instance, _INSTANCE_FIELDS)
        instance = _instance(instance.name, instance)
        await self._records.change(call.timeout, put=[instance])
        return await self._finished(instance, admin.UpdateInstanceMetadata, request, call)

    @rpc(admin.DeleteInstanceRequest, Empty, rights.admin_of_all)
    async def delete_instance(self, request: Message, call: ServerCall) -> Message:
        instance = await self.get_instance(request, call)
        tables = await self._tables_under(f"{instance.name}/", call)
        for table in tables:
            if TableName.parse(table.name).is_snapshot:
                raise FailedPrecondition(f"the instance has a backup, {id_of(table.name)}: delete that first")
            check_unprotected(table)
        for view in await self._records.under(admin.LogicalView, f"{instance.name}/", call.timeout):
            if view.deletion_protection:
                raise FailedPrecondition(f"the instance's view {id_of(view.name)} is protected against deletion")
        for table in tables:
            await self._ask_master("DropTable", pb.DropTableRequest(table=table.name), call.timeout)
        parts = [instance]
        for kind in (admin.Cluster, admin.AppProfile, admin.LogicalView):
            parts += await self._records.under(kind, f"{instance.name}/", call.timeout)
        await self._records.change(call.timeout, put=[_Deleted(name=instance.name)], delete=parts)
        return Empty()

    @rpc(admin.CreateClusterRequest, Operation, rights.admin_of_all)
    async def create_cluster(self, request: Message, call: ServerCall) -> Message:
        name = _child(request.parent, INSTANCE, "clusters", request.cluster_id, "cluster_id")
        refusals.check_cluster(request.cluster)
        cluster = _cluster(name, request.cluster)
        await self._find_instance(request.parent, call)
        await self._require_absent(cluster, call)
        await self._records.change(call.timeout, create=[cluster])
        return await self._finished(cluster, admin.CreateClusterMetadata, request, call)

    @rpc(admin.GetClusterRequest, admin.Cluster, rights.any_token)
    async def get_cluster(self, request: Message, call: ServerCall) -> Message:
        parts_of(request.name, CLUSTER, "name")
        instance = await self._find_instance(instance_of(request.name), call)
        recorded = await self._records.under(admin.Cluster, f"{instance.name}/", call.timeout)
        for cluster in recorded or [admin.Cluster(name=request.name)]:
            if cluster.name == request.name:
                return _cluster(cluster.name, cluster)
        raise NotFound(f"instance {id_of(instance.name)} has no cluster {id_of(request.name)}")

    @rpc(admin.ListClustersRequest, admin.ListClustersResponse, rights.any_token)
    async def list_clusters(self, request: Message, call: ServerCall) -> Message:
        response = admin.ListClustersResponse()
        for instance in await self._instances_named(request.parent, call):
            response.clusters.extend(await self.clusters_of(instance.name, call.timeout))
        return response

    @rpc(admin.Cluster, Operation, rights.admin_of_all)
    async def update_cluster(self, request: Message, call: ServerCall) -> Message:
        cluster = await self.get_cluster(request, call)
        refusals.check_cluster(request)
        cluster.serve_nodes = request.serve_nodes or cluster.serve_nodes
        await self._records.change(call.timeout, put=[cluster])
        return await self._finished(cluster, admin.UpdateClusterMetadata, request, call)

    @rpc(admin.PartialUpdateClusterRequest, Operation, rights.admin_of_all)
    async def partial_update_cluster(self, request: Message, call: ServerCall) -> Message:
        cluster = await self.get_cluster(request.cluster, call)
        apply_mask(request.update_mask, request.cluster, cluster, _CLUSTER_FIELDS)
        cluster = _cluster(cluster.name, cluster)
        await self._records.change(call.timeout, put=[cluster])
        return await self._finished(cluster, admin.PartialUpdateClusterMetadata, request, call)

    @rpc(admin.DeleteClusterRequest, Empty, rights.admin_of_all)
    async def delete_cluster(self, request: Message, call: ServerCall) -> Message:
        cluster = await self.get_cluster(request, call)
        if len(await self.clusters_of(instance_of(cluster.name), call.timeout)) == 1:
            raise FailedPrecondition("an instance's only cluster cannot be deleted")
        await self._records.change(call.timeout, delete=[cluster])
        return Empty()

    @rpc(admin.CreateAppProfileRequest, admin.AppProfile, rights.admin_of_all)
    async def create_app_profile(self, request: Message, call: ServerCall) -> Message:
        name = _child(request.parent, INSTANCE, "appProfiles", request.app_profile_id, "app_profile_id")
        refusals.check_app_profile(request.app_profile)
        profile = _profile(name, request.app_profile)
        await self._find_instance(request.parent, call)
        await self._require_absent(profile, call)
        await self._records.change(call.timeout, create=[profile])
        return profile

    @rpc(admin.GetAppProfileRequest, admin.AppProfile, rights.any_token)
    async def get_app_profile(self, request: Message, call: ServerCall) -> Message:
        parts_of(request.name, APP_PROFILE, "name")
        instance = await self._find_instance(instance_of(request.name), call)
        for profile in await self._profiles_of(instance.name, call):
            if profile.name == request.name:
                return profile
        raise NotFound(f"instance {id_of(instance.name)} has no app profile {id_of(request.name)}")

    @rpc(admin.ListAppProfilesRequest, admin.ListAppProfilesResponse, rights.any_token)
    async def list_app_profiles(self, request: Message, call: ServerCall) -> Message:
        profiles = []
        for instance in await self._instances_named(request.parent, call):
            profiles += await self._profiles_of(instance.name, call)
        page, token = page_of(sorted(profiles, key=lambda profile: profile.name), request)
        return admin.ListAppProfilesResponse(app_profiles=page, next_page_token=token)

    @rpc(admin.UpdateAppProfileRequest, Operation, rights.admin_of_all)
    async def update_app_profile(self, request: Message, call: ServerCall) -> Message:
        profile = await self.get_app_profile(request.app_profile, call)
        refusals.check_profile_etag(request.app_profile)
        refusals.check_app_profile(request.app_profile)
        apply_mask(request.update_mask, request.app_profile, profile, _PROFILE_FIELDS)
        profile = _profile(profile.name, profile)
        await self._records.change(call.timeout, put=[profile])
        return await self._operations.finished(profile, admin.UpdateAppProfileMetadata(), call.timeout)

    @rpc(admin.DeleteAppProfileRequest, Empty, rights.admin_of_all)
    async def delete_app_profile(self, request: Message, call: ServerCall) -> Message:
        profile = await self.get_app_profile(request, call)
        if id_of(profile.name) == "default":
            raise FailedPrecondition("the default app profile cannot be deleted")
        await self._records.change(call.timeout, delete=[profile])
        return Empty()

    async def _find_instance(self, name: str, call: ServerCall) -> Message:
        if instance := await self._records.get(admin.Instance, name, call.timeout):
            return instance
        was_deleted = await self._records.get(_Deleted, name, call.timeout)
        if was_deleted and not await self._tables_under(f"{name}/", call):
            raise NotFound(f"instance {id_of(name)} was deleted")
        return _instance(name, admin.Instance())

    async def _instances_of(self, project: str, call: ServerCall) -> list[Message]:
        """Those that were created or hold a table."""
        in_use = {instance_of(table.name) for table in await self._tables_under(f"{project}/", call)}
        instances = {name: _instance(name, admin.Instance()) for name in in_use}
        for instance in await self._records.under(admin.Instance, f"{project}/", call.timeout):
            instances[instance.name] = instance
        return [instances[name] for name in sorted(instances)]

    async def _instances_named(self, parent: str, call: ServerCall) -> list[Message]:
        project, instance = parts_of(parent, INSTANCE, "parent")
        if instance == ALL:
            return await self._instances_of(f"projects/{project}", call)
        return [await self._find_instance(parent, call)]

    async def _profiles_of(self, instance: str, call: ServerCall) -> list[Message]:
        recorded = await self._records.under(admin.AppProfile, f"{instance}/", call.timeout)
        profiles = [_profile(profile.name, profile) for profile in recorded]
        if all(id_of(profile.name) != "default" for profile in profiles):
            cluster = (await self.clusters_of(instance, call.timeout))[0]
            routing = {"cluster_id": id_of(cluster.name), "allow_transactional_writes": True}
            default = admin.AppProfile(single_cluster_routing=routing)
            profiles.append(_profile(f"{instance}/appProfiles/default", default))
        return profiles

    async def _tables_under(self, prefix: str, call: ServerCall) -> list[pb.Table]:
        return list((await self._ask_master("ListTables", pb.ListRequest(prefix=prefix), call.timeout)).tables)

    async def _require_absent(self, record: Message, call: ServerCall) -> None:
        if await self._records.get(type(record), record.name, call.timeout):
            raise AlreadyExists(f"{record.name} already exists")

    async def _finished(self, result: Message, metadata: Message, request: Message, call: ServerCall) -> Message:
        now = timestamp(self._clock.now_us())
        described = metadata(original_request=request, request_time=now, finish_time=now)
        return await self._operations.finished(result, described, call.timeout)


def _child(parent: str, form: str, collection: str, child_id: str, field: str) -> str:
    parts_of(parent, form, "parent")
    if not _ID.fullmatch(child_id):
        raise InvalidArgument(f"{field} {child_id[:80]!r} must be 1 to 50 letters, digits, '_', '-' and '.'")
    return f"{parent}/{collection}/{child_id}"


def _instance(name: str, given: Message) -> Message:
    instance = admin.Instance(display_name=id_of(name), type_="PRODUCTION")
    instance.MergeFrom(given)
    instance.name, instance.state = name, instance.READY
    instance.ClearField("satisfies_pzs")
    instance.ClearField("satisfies_pzi")
    return instance


def _cluster(name: str, given: Message) -> Message:
    location = f"projects/{name.split('/')[1]}/locations/local"
    cluster = admin.Cluster(location=location, serve_nodes=1, default_storage_type="SSD")
    cluster.MergeFrom(given)
    cluster.name, cluster.state = name, cluster.READY
    # An earlier release recorded a key that it did not use.
    cluster.ClearField("encryption_config")
    if least_nodes := cluster.cluster_config.cluster_autoscaling_config.autoscaling_limits.min_serve_nodes:
        cluster.serve_nodes = least_nodes
    else:
        cluster.ClearField("cluster_config")
    return cluster


def _profile(name: str, given: Message) -> Message:
    if not given.WhichOneof("routing_policy"):
        raise InvalidArgument("app_profile needs single_cluster_routing or multi_cluster_routing_use_any")
    profile = admin.AppProfile(standard_isolation={"priority": "PRIORITY_HIGH"})
    profile.MergeFrom(given)
    profile.name, profile.etag = name, ""
    return profile
