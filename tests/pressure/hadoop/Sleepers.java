import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** An ApplicationMaster with four tasks that sleep. The last ignores SIGTERM. None is replaced when it dies. */
public class Sleepers {
  static final int TASKS = 4;

  public static void main(String[] args) throws Exception {
    AMRMClient<AMRMClient.ContainerRequest> scheduler = AMRMClient.createAMRMClient();
    NMClient nodes = NMClient.createNMClient();
    for (var client : List.of(scheduler, nodes)) {
      client.init(new YarnConfiguration());
      client.start();
    }
    scheduler.registerApplicationMaster("", 0, "");
    var wish = new AMRMClient.ContainerRequest(Resource.newInstance(1024, 1), null, null, Priority.newInstance(1));
    for (int i = 0; i < TASKS; i++) {
      scheduler.addContainerRequest(wish);
    }
    int started = 0;
    for (int beat = 0; beat < 1200; beat++) {
      for (Container granted : scheduler.allocate(0).getAllocatedContainers()) {
        scheduler.removeContainerRequest(wish);
        String command = (++started == TASKS ? "trap '' TERM; " : "") + "sleep 600";
        nodes.startContainer(
            granted, ContainerLaunchContext.newInstance(Map.of(), Map.of(), List.of(command), null, null, null));
      }
      Thread.sleep(500);
    }
  }
}
